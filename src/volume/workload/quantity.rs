//! Sizes and amounts as Kubernetes writes them.

/// A Kubernetes quantity such as `10Gi`, `1.5G` or `1e3`, in bytes.
pub(crate) fn parse_bytes(text: &str) -> Option<u64> {
    parse_amount(text).map(|bytes| bytes.ceil() as u64)
}

/// The same with its fraction, as for `100m` of a CPU.
pub(crate) fn parse_amount(text: &str) -> Option<f64> {
    let text = text.trim();
    let scaled = |suffixes: [&str; 6], base: f64| {
        let mut powers = suffixes.into_iter().zip(1..);
        powers.find_map(|(suffix, power)| Some((text.strip_suffix(suffix)?, base.powi(power))))
    };
    let (number, scale) = scaled(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024.0)
        .or_else(|| scaled(["k", "M", "G", "T", "P", "E"], 1000.0))
        .or_else(|| Some((text.strip_suffix('m')?, 0.001)))
        .unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * scale).filter(|amount| amount.is_finite() && *amount >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        let read = ["10Gi", " 1.5k", "1e3", "2E", "1500m", "7"].map(parse_bytes);
        assert_eq!(read, [10 << 30, 1500, 1000, 2_000_000_000_000_000_000, 2, 7].map(Some));
        assert_eq!(["", "Gi", "10GB", "-1", "inf", "NaN"].map(parse_bytes), [None; 6]);
    }
}
