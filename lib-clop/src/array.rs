//! A record as a typed array.

use clop_abi::format::{Dtype, Format, Kind};
use zerocopy::{FromBytes, Immutable};

use crate::frame::Frame;
use crate::slice::Slice;

/// A record, seen as the array that its [`Format`] describes. Nothing is copied.
///
/// ```
/// # fn show(device: clop::Device, record: &[u8]) -> Option<()> {
/// let format = device.format(&[]).ok()?;
/// let image = clop::Array::new(&format, record)?;
/// let brightest = image.values::<u16>()?.iter().max();
/// println!("{brightest:?} at time {:?}", image.column("time"));
/// # Some(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    format: &'a Format,
    bytes: &'a [u8],
    /// The length of the axis that varies, if one does.
    rows: usize,
    frame: Option<Frame<'a>>,
}

impl<'a> Array<'a> {
    /// `None` if the record is not of that format.
    pub fn new(format: &'a Format, record: &'a [u8]) -> Option<Self> {
        let (frame, bytes) = match format.kind {
            Kind::Plain => (None, record),
            Kind::Slices => (None, Slice::parse(record)?.data()),
            _ => Frame::parse(record).map(|frame| (Some(frame), frame.array()))?,
        };
        let mut axes = format.shape.iter().flatten();
        let row = axes.try_fold(format.dtype.size(), |bytes, &axis| bytes.checked_mul(axis))?;
        let rows = if format.shape.contains(&None) { bytes.len().checked_div(row)? } else { 1 };
        (rows * row == bytes.len()).then_some(Self { format, bytes, rows, frame })
    }

    /// The elements, in C order.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements as their own type. `None` if `T` is another, or the record is not aligned for
    /// it. Only a ring of several formats needs [`ClopConfig::align`](crate::ClopConfig::align).
    pub fn values<T: Element>(&self) -> Option<&'a [T]> {
        <[T]>::ref_from_bytes(self.bytes).ok().filter(|_| T::DTYPE == self.format.dtype)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Dtype {
        self.format.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> impl ExactSizeIterator<Item = usize> + use<'a> {
        let rows = self.rows;
        self.format.shape.iter().map(move |axis| axis.unwrap_or(rows))
    }

    /// Its key and holes, if it is a frame.
    pub fn frame(&self) -> Option<Frame<'a>> {
        self.frame
    }

    /// The value of a column, if the format has that name and the value came.
    pub fn column(&self, name: &str) -> Option<u64> {
        let number = self.format.columns.iter().position(|own| own == name)?;
        self.frame?.columns().nth(number)?
    }
}

/// A type that an [`Array`] can have.
pub trait Element: FromBytes + Immutable {
    /// Its name in a [`Format`].
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($own:ty: $dtype:ident),*) => {
        $(impl Element for $own { const DTYPE: Dtype = Dtype::$dtype; })*
    };
}
elements!(u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, u64: U64, i64: I64, f32: F32, f64: F64);
