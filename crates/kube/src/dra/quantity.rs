//! Amounts as the API server writes them.

const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];

/// In the spelling that the server would give it, so that ours can be compared with its.
pub fn of_bytes(bytes: u64) -> String {
    let power = bytes.max(1).trailing_zeros() as usize / 10;
    format!("{}{}", bytes >> (10 * power), BINARY[power])
}

/// `None` unless it is a whole number. The server moves any decimal point into the unit.
pub fn parse(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let power_of = |base: u64, units: [&str; 7]| Some(base.pow(units.iter().position(|&it| it == unit)? as u32));
    let exponent = || 10u64.checked_pow(unit.strip_prefix('e')?.parse().ok()?);
    number.parse::<u64>().ok()?.checked_mul(power_of(1024, BINARY).or(power_of(1000, DECIMAL)).or_else(exponent)?)
}
