//! What the workers compute, and what is done with their results.

#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Task {
    /// Little work, and four times the input's bytes: moving the data is most of the cost.
    Expand,
    /// Little work, and a sixteenth of the input's bytes.
    Reduce,
    /// Work that outweighs moving the data, and a result as large as the input.
    Compute,
}

impl Task {
    /// Replaces the contents of `output`. Not inlined, so that every scheme runs the same code.
    #[inline(never)]
    pub fn run(self, input: &[u8], output: &mut Vec<u32>) {
        let mix = |word: u32, _| (word ^ word >> 7).wrapping_mul(0x9e37_79b1);
        let sum = |bytes: &[u8; 64]| bytes.iter().copied().map(u32::from).sum::<u32>();
        output.clear();
        match self {
            Self::Expand => output.extend(input.iter().map(|&sample| 3 * u32::from(sample) + 1)),
            Self::Reduce => output.extend(input.as_chunks().0.iter().map(sum)),
            Self::Compute => {
                let words = input.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                output.extend(words.map(|word| (0..16).fold(word, mix)));
            }
        }
    }
}

/// Reads every word of every result, and depends on the results' order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Digest(u64);

impl Digest {
    #[inline(never)]
    pub fn add(&mut self, result: &[u32]) {
        let sum = result.iter().fold(0_u32, |sum, &word| sum.wrapping_add(word));
        self.0 = self.0.wrapping_mul(31).wrapping_add(sum.into());
    }
}
