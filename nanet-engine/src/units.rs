//! Sizes, counts, durations and CPU lists, as users write them.

use std::time::Duration;

use crate::error::{Error, Result};

/// The deadline that stands for none.
pub const NEVER: u64 = u64::MAX;
/// How soon a live card tries again, where a ring or a link had no room.
pub const RETRY_INTERVAL: Duration = Duration::from_micros(200);

/// `65536`, `64k` or `64KiB`. The multiples are binary.
pub fn size(text: &str) -> Result<usize> {
    let (number, unit) = split_unit(text);
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kib" => Some(10),
        "m" | "mib" => Some(20),
        "g" | "gib" => Some(30),
        "t" | "tib" => Some(40),
        _ => None,
    };
    let bytes = shift.and_then(|shift| scale(number, 1 << shift)?.try_into().ok());
    bytes.ok_or_else(|| {
        Error::new(format!("`{text}` is not a size below 2^64: write 65536, 64k or 64KiB"))
    })
}

/// `200000`, `200k` or `1.5M`. The multiples are decimal.
pub fn count(text: &str) -> Result<u64> {
    let count = match split_unit(text) {
        (number, "") => scale(number, 1),
        (number, "k" | "K") => scale(number, 1_000),
        (number, "M") => scale(number, 1_000_000),
        (number, "G") => scale(number, 1_000_000_000),
        _ => None,
    };
    count.ok_or_else(|| {
        Error::new(format!("`{text}` is not a count below 2^64: write 200000, 200k or 1.5M"))
    })
}

/// `350us`, `1.5s`, `.1s` or `1h 30m`.
pub fn duration(text: &str) -> Result<Duration> {
    // A century keeps every sum of a time and a duration within 64 bits of nanoseconds.
    const MAX_DURATION: Duration = Duration::from_hours(100 * 8766);
    let duration = if text == "0" { Some(0) } else { sum_of_terms(text) };
    let duration = duration.map(Duration::from_nanos).filter(|&duration| duration <= MAX_DURATION);
    duration.ok_or_else(|| {
        Error::new(format!("`{text}` is not a duration of up to 100 years: write 350us or 1.5s"))
    })
}

/// `3`, `2,3` or `4-7`.
pub fn cpu_list(text: &str) -> Result<Vec<usize>> {
    list(text, "CPUs")
}

/// Numbers and ranges, such as `0,2,8-11`, in the order written. `what` names them in an error.
pub fn list(text: &str, what: &str) -> Result<Vec<usize>> {
    // Linux's own limit on CPUs. Without one, a few bytes of ranges take megabytes.
    const MAX_LENGTH: usize = 8192;
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (first.trim().parse::<u16>().ok()?, last.trim().parse::<u16>().ok()?);
        (first <= last).then_some(usize::from(first)..usize::from(last) + 1)
    };
    let Some(ranges) = text.split(',').map(range).collect::<Option<Vec<_>>>() else {
        return Err(Error::new(format!("`{text}` is not a list of {what}: write 3, 2,3 or 4-7")));
    };
    if ranges.iter().map(ExactSizeIterator::len).sum::<usize>() > MAX_LENGTH {
        return Err(Error::new(format!("a list has at most {MAX_LENGTH} {what}"))
            .help("list only those that the card is to use"));
    }
    Ok(ranges.into_iter().flatten().collect())
}

/// Rising numbers, in the form that [`list`] reads.
pub fn show_list(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|lower, higher| lower + 1 == *higher).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// A duration in the unit of the card's clock.
pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// A measured time as [`show_exact_duration`] gives it, but rounded up to two digits.
pub fn show_duration(nanoseconds: u64) -> String {
    let grain = 10_u64.pow(nanoseconds.max(10).ilog10() - 1);
    show_exact_duration(nanoseconds.div_ceil(grain).saturating_mul(grain))
}

/// Nanoseconds in a form that [`duration`] reads, such as `1.25ms`.
pub fn show_exact_duration(nanoseconds: u64) -> String {
    let nanoseconds = nanoseconds as f64;
    let mut units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")].into_iter();
    let (size, unit) = units.find(|&(size, _)| nanoseconds >= size).unwrap_or((1.0, "ns"));
    format!("{}{unit}", nanoseconds / size)
}

/// A size as messages show it, such as `1.5 MiB`.
pub fn show_size(bytes: usize) -> String {
    let (shift, unit) = match bytes {
        0..0x400 => return format!("{bytes} bytes"),
        0x400..0x10_0000 => (10, "KiB"),
        0x10_0000..0x4000_0000 => (20, "MiB"),
        _ => (30, "GiB"),
    };
    format!("{} {unit}", (bytes as f64 / f64::from(1 << shift) * 10.0).round() / 10.0)
}

/// The nanoseconds in a row of numbers with their units. Only the units are left to `humantime`,
/// which refuses numbers such as `.1`.
fn sum_of_terms(mut text: &str) -> Option<u64> {
    let mut sum = 0_u64;
    loop {
        let (number, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let (unit, rest) =
            rest.split_at(rest.find(|next: char| !next.is_alphabetic()).unwrap_or(rest.len()));
        // The Greek letter looks the same as the micro sign.
        let unit = humantime::parse_duration(&format!("1{}", unit.replace('\u{3bc}', "u"))).ok()?;
        sum = sum.checked_add(scale(&number.replace(char::is_whitespace, ""), unit.as_nanos())?)?;
        text = rest.trim();
        if text.is_empty() {
            return Some(sum);
        }
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim(), unit.trim())
}

/// A decimal number times `unit`, if that is a whole number.
fn scale(number: &str, unit: u128) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // Joined to an empty whole part, a sign there would be read as the number's own.
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(unit)?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    scaled.is_multiple_of(divisor).then(|| (scaled / divisor).try_into().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_documented_spellings_read_right() {
        for text in ["65536", "64k", "64K", "64KiB", "64 KiB", "0.0625M"] {
            assert_eq!(size(text), Ok(65536), "{text}");
        }
        assert_eq!(count("200k"), Ok(200_000));
        assert_eq!(count("1.5M"), Ok(1_500_000));
        assert_eq!(duration("350us"), Ok(Duration::from_micros(350)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(cpu_list("1,4-6"), Ok(vec![1, 4, 5, 6]));
        assert_eq!([0, 1201, 999_001].map(show_duration), ["0ns", "1.3us", "1ms"]);
        assert_eq!([125_000, 1_201].map(show_exact_duration), ["125us", "1.201us"]);
        assert_eq!(show_size(32 << 20), "32 MiB");
    }

    #[test]
    fn a_duration_takes_any_decimal_number() {
        for text in [".1s", "0.1s", " .1 s ", "100.ms", "1 00ms", "50ms.05s", "100000000.0ns"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(100)), "{text}");
        }
        for text in ["360000us", "360000\u{b5}s", "360000\u{3bc}s", ".0001h", "0.006min"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(360)), "{text}");
        }
        assert_eq!(duration("1h 30m"), Ok(Duration::from_mins(90)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn doubtful_spellings_are_refused() {
        for text in ["", "k", "-1", ".+0", "1.5", "64kB", "99999999999999999999G"] {
            assert!(size(text).is_err(), "{text}");
        }
        for text in ["", "350", "-1s", ".s", "1..s", ".5ns", "1s 2", "soon", "9999999years"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(duration("18446744073709551615s 1000000000ns").is_err());
        assert!(cpu_list("3-1").is_err());
    }
}
