//! Kubernetes' quantities: <https://kubernetes.io/docs/reference/kubernetes-api/common-definitions/quantity/>.

/// An amount such as `500m` or `1.5Gi`. Beyond about 10^29 it saturates.
#[derive(Clone, Copy)]
pub(crate) struct Quantity {
    pub nanos: i128,
    /// Kubernetes calls an amount an integer by how it was written: `1` is one, but `1000m` is not.
    written_whole: bool,
}

impl Quantity {
    /// How many `nanos` make one.
    pub(crate) const NANOS: i128 = 1_000_000_000;

    pub(crate) fn whole(value: i64) -> Self {
        Self {
            nanos: i128::from(value) * Self::NANOS,
            written_whole: true,
        }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (number, suffix) = unsigned.split_at(
            unsigned
                .find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(unsigned.len()),
        );
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if text.is_empty() || fraction.contains('.') {
            return None;
        }
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
            .iter()
            .position(|known| *known == suffix);
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
            .iter()
            .position(|known| *known == suffix);
        let (exponent, multiplier) = match (decimal, binary) {
            (Some(index), _) => (index as i64 * 3 - 9, 1),
            (_, Some(index)) => (0, 1024i128.pow(index as u32 + 1)),
            _ => (
                suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
                1,
            ),
        };
        // Digits past the nineteenth decimal place can only round the amount up.
        let (kept, dropped) = fraction.split_at(fraction.len().min(19));
        let push =
            |sum: i128, digit: u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
        let digits = whole
            .bytes()
            .chain(kept.bytes())
            .fold(0, push)
            .saturating_add(dropped.bytes().any(|c| c != b'0').into());
        let (scaled, shift) = (
            digits.saturating_mul(multiplier),
            exponent + 9 - kept.len() as i64,
        );
        let power = 10i128.saturating_pow(shift.unsigned_abs().min(40) as u32);
        let mut nanos = if shift >= 0 {
            scaled.saturating_mul(power)
        } else {
            scaled / power + i128::from(scaled % power != 0)
        };
        let length = whole.trim_start_matches('0').len().max(1) + fraction.len();
        let written_whole = match binary {
            Some(index) => {
                nanos = nanos.min(Self::whole(i64::MAX).nanos);
                fraction.is_empty() && length + 3 * (index + 1) < 15
            }
            None => exponent >= fraction.len() as i64 && length <= 18,
        };
        Some(Self {
            nanos: if text.starts_with('-') { -nanos } else { nanos },
            written_whole,
        })
    }

    pub(crate) fn integer(self) -> Option<i64> {
        (self.nanos / Self::NANOS)
            .try_into()
            .ok()
            .filter(|_| self.written_whole)
    }

    pub(crate) fn plus(self, sign: i128, other: Self) -> Self {
        let nanos = self.nanos.saturating_add(other.nanos.saturating_mul(sign));
        Self {
            nanos,
            written_whole: self.written_whole && other.written_whole,
        }
    }
}

/// Reads the value of a flag, which is never negative and never beyond an `i64`.
pub(crate) fn parse_flag(text: &str) -> Result<Quantity, String> {
    let is_sensible =
        |amount: &Quantity| (0..=Quantity::whole(i64::MAX).nanos).contains(&amount.nanos);
    // Kubernetes reads a bare suffix as zero, which nobody means.
    let has_number = text
        .trim_start_matches('.')
        .starts_with(|c: char| c.is_ascii_digit());
    let amount = Quantity::parse(text).filter(|amount| has_number && is_sensible(amount));
    amount.ok_or_else(|| format!("{text:?} is not a quantity, such as 500m, 64Mi or 2Gi"))
}

pub(crate) fn parse_bytes(text: &str) -> Result<usize, String> {
    Ok((parse_flag(text)?.nanos / Quantity::NANOS)
        .try_into()
        .unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_suffix_scales_any_number() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let quarters = random.usize(..1 << 16);
            for (suffix, unit) in [
                ("k", 1000),
                ("Mi", 1 << 20),
                ("G", 1_000_000_000),
                ("e2", 100),
            ] {
                assert_eq!(
                    parse_bytes(&format!("{}{suffix}", quarters as f64 / 4.0)),
                    Ok(quarters * unit / 4)
                );
            }
        }
    }

    #[test]
    fn a_flag_takes_nothing_else() {
        for text in ["", "Mi", "-1", "1MB", "1 Mi", "1.2.3", "1e", "1e999", "1K"] {
            assert!(parse_flag(text).is_err(), "{text}");
        }
    }
}
