//! The text of an attribute in a certificate's subject.

use x509_parser::{asn1_rs::Tag, x509::AttributeTypeAndValue};

use crate::base::error::BoxError;

/// Reads the string types that Go does, in `parseASN1String`:
/// <https://github.com/golang/go/blob/master/src/crypto/x509/parser.go>.
pub(crate) fn attribute_text(attribute: &AttributeTypeAndValue<'_>) -> Result<String, BoxError> {
    let value = attribute.attr_value();
    match value.tag() {
        // Latin-1, which T.61 almost is.
        Tag::T61String => Ok(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => ucs2(value.data).ok_or_else(|| "x509: invalid BMPString".into()),
        _ => Ok(attribute.as_str()?.to_owned()),
    }
}

/// UCS-2 has no surrogates. A terminator is dropped, and noncharacters are refused.
fn ucs2(bytes: &[u8]) -> Option<String> {
    let (units, []) = bytes.strip_suffix(&[0, 0]).unwrap_or(bytes).as_chunks() else {
        return None;
    };
    let character = |unit: &[u8; 2]| match u16::from_be_bytes(*unit) {
        0xfdd0..=0xfdef | 0xfffe.. => None,
        point => char::from_u32(point.into()),
    };
    units.iter().map(character).collect()
}

#[cfg(test)]
mod tests {
    use x509_parser::asn1_rs::{Any, oid};

    use super::*;

    #[test]
    fn a_t61_string_is_latin_1() {
        let name = AttributeTypeAndValue::new(
            oid!(2.5.4.3),
            Any::from_tag_and_data(Tag::T61String, b"Zo\xeb"),
        );
        assert_eq!(attribute_text(&name).unwrap(), "Zoë");
    }

    #[test]
    fn a_bmp_string_is_whole_characters_of_the_basic_plane() {
        assert_eq!(ucs2(b"\0a\x01\0").unwrap(), "a\u{100}");
        assert_eq!(ucs2(b"\0a\0\0").unwrap(), "a");
        for invalid in [
            &b"\0a\0"[..],
            b"a\0\0",
            b"\xd8\x3d\xde\x00",
            b"\xff\xfe",
            b"\xfd\xd0",
        ] {
            assert_eq!(ucs2(invalid), None, "{invalid:?}");
        }
    }
}
