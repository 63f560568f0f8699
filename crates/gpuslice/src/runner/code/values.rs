//! Numbers as arguments, and the parameters that take them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Int(i128),
    Float(f64),
    /// The same as the last, but for a parameter of unknown type, which is then taken to be a `float`.
    Single(f32),
    /// As the parameter holds it, from its low bits up. This needs no knowledge of its type.
    Bits(u64),
}

macro_rules! values {
    ($($kind:ident($convert:expr): $($type:ty),*;)*) => {$($(
        impl From<$type> for Value {
            fn from(number: $type) -> Self {
                Self::$kind($convert(number))
            }
        }
    )*)*};
}
values! {
    Int(i128::from): bool, i32, u32, i64, u64;
    Int(|number| number as i128): usize;
    Float(f64::from): f64;
    Single(f32::from): f32;
}

/// What is known of a parameter. Each size is in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Pointer,
    Signed(u8),
    Unsigned(u8),
    Float(u8),
    Sized(u8),
    Unknown,
}

impl Type {
    pub fn takes_pointer(self) -> bool {
        matches!(self, Self::Pointer | Self::Unsigned(8) | Self::Sized(8) | Self::Unknown)
    }

    /// The error completes "the argument …".
    pub fn bits_of(self, value: Value) -> Result<u64, String> {
        let within = |number: i128, bytes: u8, [is_signed, is_unsigned]: [bool; 2]| {
            let half = 1i128 << (8 * bytes.min(8) - 1);
            let range = if is_signed { -half } else { 0 }..if is_unsigned { 2 * half } else { half };
            range
                .contains(&number)
                .then_some(number as u64)
                .ok_or_else(|| format!("{number} does not fit {bytes} bytes"))
        };
        match (self, value) {
            (_, Value::Bits(bits)) => Ok(bits),
            (Self::Unknown, Value::Single(number)) => Ok(number.to_bits().into()),
            (_, Value::Single(number)) => self.bits_of(Value::Float(number.into())),
            (Self::Float(_), Value::Int(number)) => self.bits_of(Value::Float(number as f64)),
            (Self::Float(4) | Self::Sized(4), Value::Float(number)) => Ok((number as f32).to_bits().into()),
            (Self::Float(8) | Self::Sized(8) | Self::Unknown, Value::Float(number)) => Ok(number.to_bits()),
            (Self::Pointer, Value::Int(0)) => Ok(0),
            (Self::Signed(bytes), Value::Int(number)) => within(number, bytes, [true, false]),
            (Self::Unsigned(bytes), Value::Int(number)) => within(number, bytes, [false, true]),
            (Self::Sized(bytes), Value::Int(number)) => within(number, bytes, [true, true]),
            (Self::Unknown, Value::Int(number)) => within(number, 8, [true, true]),
            (Self::Pointer, _) => Err("is a number, and the parameter a pointer".into()),
            (_, Value::Float(number)) => Err(format!("is {number}, and the parameter no float or double")),
        }
    }
}
