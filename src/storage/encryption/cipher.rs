//! One encrypted body: a header that names its key, a salt, and AES-256-GCM's output.
//!
//! Each body has a key of its own, derived from the configured one and the salt by HKDF-SHA256. So no nonce is used
//! twice, however much is written with one configured key.

use std::sync::Arc;

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce},
    error::Unspecified,
    hkdf::{HKDF_SHA256, Prk, Salt},
    hmac, rand,
};

/// How every encrypted body begins, and neither JSON nor a zstd frame does.
const MARK: u8 = 0;
const SALT_BYTES: usize = 24;

/// The mark and a fingerprint of the key. The databases index these first bytes.
pub(in crate::storage) type KeyId = [u8; 9];

#[derive(Clone)]
pub(super) struct Key {
    pub id: KeyId,
    pub name: Arc<str>,
    secret: Prk,
}

/// What an encrypted body says of its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::storage) struct Header {
    pub id: KeyId,
    pub name: String,
}

impl Header {
    pub(in crate::storage) const MAX_BYTES: usize = size_of::<KeyId>() + 1 + Key::MAX_NAME_BYTES;

    /// `None` if it is cut short.
    pub(in crate::storage) fn of(body: &[u8]) -> Option<Self> {
        let (id, name, _) = split(body)?;
        Some(Self {
            id: *id,
            name: String::from_utf8_lossy(name).into(),
        })
    }
}

pub(in crate::storage) fn is_encrypted(body: &[u8]) -> bool {
    body.first() == Some(&MARK)
}

/// The key's id and name, and the rest.
fn split(body: &[u8]) -> Option<(&KeyId, &[u8], &[u8])> {
    let (id, rest) = body.split_first_chunk()?;
    let (length, rest) = rest.split_first()?;
    let (name, rest) = rest.split_at_checked((*length).into())?;
    Some((id, name, rest))
}

impl Key {
    pub(super) const MAX_NAME_BYTES: usize = u8::MAX as usize;

    pub(super) fn new(name: &str, secret: &[u8]) -> Self {
        let fingerprint = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, secret),
            b"kube-delegate key id",
        );
        let mut id = [MARK; size_of::<KeyId>()];
        id[1..].copy_from_slice(&fingerprint.as_ref()[..size_of::<KeyId>() - 1]);
        Self {
            id,
            name: name.into(),
            secret: Salt::new(HKDF_SHA256, b"kube-delegate").extract(secret),
        }
    }

    /// `place` is bound into the tag, so that the result cannot be moved to another.
    pub(super) fn encrypt(&self, place: &[u8], parts: [&[u8]; 2]) -> Result<Vec<u8>, Unspecified> {
        let mut salt = [0; SALT_BYTES];
        rand::fill(&mut salt)?;
        let header: [&[u8]; 4] = [
            &self.id,
            &[self.name.len() as u8],
            self.name.as_bytes(),
            &salt,
        ];
        let start = header.iter().map(|it| it.len()).sum();
        let mut body =
            Vec::with_capacity(start + parts[0].len() + parts[1].len() + AES_256_GCM.tag_len());
        header
            .iter()
            .chain(&parts)
            .for_each(|part| body.extend_from_slice(part));
        let tag = self.derive(&salt)?.seal_in_place_separate_tag(
            only_nonce(),
            Aad::from(place),
            &mut body[start..],
        )?;
        body.extend_from_slice(tag.as_ref());
        Ok(body)
    }

    pub(super) fn decrypt(&self, place: &[u8], body: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let (salt, encrypted) = split(body)
            .and_then(|(.., rest)| rest.split_at_checked(SALT_BYTES))
            .ok_or(Unspecified)?;
        let mut clear = encrypted.to_vec();
        let length = self
            .derive(salt)?
            .open_in_place(only_nonce(), Aad::from(place), &mut clear)?
            .len();
        clear.truncate(length);
        Ok(clear)
    }

    fn derive(&self, salt: &[u8]) -> Result<LessSafeKey, Unspecified> {
        Ok(LessSafeKey::new(
            self.secret.expand(&[salt], &AES_256_GCM)?.into(),
        ))
    }
}

/// A derived key encrypts once.
fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_opens_only_whole_with_its_key_and_in_its_place() {
        let mut random = fastrand::Rng::with_seed(28);
        let [key, other] = [[1; 16], [2; 16]].map(|secret| Key::new("a", &secret));
        for _ in 0..300 {
            let clear = Vec::from_iter((0..random.usize(..200)).map(|_| random.u8(..)));
            let body = key.encrypt(b"here", [&clear, b""]).unwrap();
            assert_eq!(key.decrypt(b"here", &body).unwrap(), clear);
            assert_ne!(key.encrypt(b"here", [&clear, b""]).unwrap(), body);
            assert_eq!(
                Header::of(&body),
                Some(Header {
                    id: key.id,
                    name: "a".into()
                })
            );
            assert!(
                key.decrypt(b"there", &body).is_err() && other.decrypt(b"here", &body).is_err()
            );
            assert!(
                key.decrypt(b"here", &body[..random.usize(..body.len())])
                    .is_err()
            );
            let mut altered = body.clone();
            altered[random.usize(11..body.len())] ^= random.u8(1..);
            assert!(key.decrypt(b"here", &altered).is_err());
        }
    }
}
