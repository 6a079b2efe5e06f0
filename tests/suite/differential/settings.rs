//! This file reads the numbers that steer a sequence from the environment.

pub fn optional_setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    let number = value.parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a number, and is {value:?}")))
}

pub fn setting(name: &str, default: u64) -> u64 {
    optional_setting(name).unwrap_or(default)
}
