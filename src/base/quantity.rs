//! Amounts in flags, written as Kubernetes writes them: `100m`, `32Mi`, `1.5G`.
//!
//! <https://kubernetes.io/docs/reference/kubernetes-api/common-definitions/quantity/>

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// No flag takes a negative amount, so that is refused too.
pub(crate) fn parse(text: &str) -> Result<f64, String> {
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text[..text.len() - suffix.len()].parse::<f64>().ok();
    let power = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|index| index as i32);
    let unit = match (power(&BINARY), power(&DECIMAL)) {
        (Some(index), _) => Some(1024f64.powi(index + 1)),
        (_, Some(index)) => Some(1000f64.powi(index - 3)),
        _ => suffix.strip_prefix(['e', 'E']).and_then(|power| power.parse().ok()).map(|power| 10f64.powi(power)),
    };
    let amount = number.zip(unit).map(|(number, unit)| number * unit).filter(|amount| amount.is_finite());
    amount.ok_or_else(|| format!("{text:?} is not a quantity, such as 500m, 64Mi or 2Gi"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_suffix_scales_any_number() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let number = f64::from(random.u16(..)) / 4.0;
            for (suffix, unit) in [("", 1.0), ("k", 1e3), ("Mi", 1_048_576.0), ("G", 1e9), ("e2", 100.0)] {
                assert_eq!(parse(&format!("{number}{suffix}")), Ok(number * unit));
            }
        }
        for text in ["", "Mi", "-1", "1MB", "1 Mi", "1.2.3", "1e", "1e999", "1K"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
