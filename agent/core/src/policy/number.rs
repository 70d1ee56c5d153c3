//! Decimal numbers that are never rounded on the way to a comparison.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::json::{Json, Kind};

/// `0.DIGITS` times ten to the `exponent`. A fixed-width decimal type would round
/// `500.000…001` to 500 once it had enough zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Number {
    negative: bool,
    /// With no zero at either end, so zero itself has none.
    digits: String,
    exponent: i64,
}

impl Number {
    /// A JSON number, or a string such as `"12.50"`.
    pub fn of(value: Json<'_>) -> Option<Self> {
        match value.kind() {
            Kind::Number => Self::parse(value.raw()),
            _ => Self::of_text(&value.as_str()?),
        }
    }

    /// Takes no exponent, since to some servers `"1e3"` is 1.
    pub fn of_text(text: &str) -> Option<Self> {
        Self::parse(text).filter(|_| !text.contains(['e', 'E']))
    }

    /// Takes JSON's syntax only: no blank, plus sign, separator or leading zero.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix('-').unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        if !is_digits(whole) || !is_digits(fraction) || (whole.len() > 1 && whole.starts_with('0'))
        {
            return None;
        }
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        let exponent = i64::from(power.parse::<i32>().ok()?) + significant.len() as i64
            - fraction.len() as i64;
        let is_zero = significant.is_empty();
        Some(Self {
            negative: !is_zero && mantissa.starts_with('-'),
            digits: significant.trim_end_matches('0').to_owned(),
            exponent: if is_zero { i64::MIN } else { exponent },
        })
    }

    /// Rounded up, so that a sum never counts less than was spent. `None` if negative.
    pub fn amount(&self) -> Option<Amount> {
        if self.negative {
            return None;
        }
        if self.digits.is_empty() {
            return Some(Amount::ZERO);
        }
        let places = usize::try_from(self.exponent + Amount::DECIMALS as i64).unwrap_or(0);
        if places > Amount::MAX_DIGITS {
            return Some(Amount::TOO_LARGE);
        }
        let digits = self.digits.bytes().chain(std::iter::repeat(b'0'));
        let units = digits
            .take(places)
            .fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
        Some(Amount(units + u128::from(self.digits.len() > places)))
    }

    /// `None` unless it is an amount with no rounding.
    pub fn exact_amount(&self) -> Option<Amount> {
        let amount = self.amount().filter(|amount| *amount < Amount::TOO_LARGE)?;
        let is_exact = Self::parse(&amount.to_string())? == *self;
        if is_exact { Some(amount) } else { None }
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        let by_sign = other.negative.cmp(&self.negative);
        by_sign.then(if self.negative { size.reverse() } else { size })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What a counter counts, in billionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Amount(u128);

impl Amount {
    const DECIMALS: usize = 9;
    const MAX_DIGITS: usize = 33;
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(10_u128.pow(Self::DECIMALS as u32));
    pub(super) const SMALLEST: Self = Self(1);
    /// More than any `max`.
    const TOO_LARGE: Self = Self(10_u128.pow(Self::MAX_DIGITS as u32));

    pub fn billionths(self) -> u128 {
        self.0
    }

    pub(super) fn is_whole(self) -> bool {
        self.0.is_multiple_of(Self::ONE.0)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0 / Self::ONE.0)?;
        match self.0 % Self::ONE.0 {
            0 => Ok(()),
            fraction => write!(f, ".{}", format!("{fraction:09}").trim_end_matches('0')),
        }
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

impl TryFrom<String> for Amount {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let amount = Number::parse(&text).and_then(|number| number.amount());
        amount.ok_or("an amount is a decimal number that is not negative")
    }
}
