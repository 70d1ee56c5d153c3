//! Signatures in minisign's format, as on policy bundles and on approvers' decisions.

use std::io::Cursor;

use anyhow::{Context, Result, anyhow};
use minisign::SignatureBox;
use serde::{Deserialize, Serialize};

/// More than the longest signature with the longest comments.
pub(crate) const MAX_SIGNATURE_BYTES: usize = 32 << 10;

/// Written as the last line of a minisign `.pub` file, or as all of that file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(minisign::PublicKey);

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    /// The text may be a secret key by mistake, so the error does not repeat it.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let last_line = text.trim().lines().last().unwrap_or_default();
        match minisign::PublicKey::from_base64(last_line) {
            Ok(key) => Ok(Self(key)),
            Err(_) => Err("not a minisign public key; give the last line of the .pub file"),
        }
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.0.to_base64()
    }
}

/// The one among `signers` who signed `data`.
pub(crate) fn verify<'s, S: AsRef<PublicKey>>(
    signers: &'s [S],
    data: &[u8],
    signature: &str,
) -> Result<&'s S> {
    let signature = SignatureBox::from_string(signature)
        .map_err(|_| anyhow!("its signature is not in minisign's format"))?;
    let signer = signers
        .iter()
        .find(|signer| signer.as_ref().0.keynum() == signature.keynum());
    let signer = signer.with_context(|| {
        // As minisign prints it.
        let id = Vec::from_iter(signature.keynum().iter().rev().copied());
        let id = hex::encode_upper(id);
        format!("it is signed by the key {id}, which is not in the settings")
    })?;
    let key = &signer.as_ref().0;
    minisign::verify(key, &signature, Cursor::new(data), true, false, true)
        .map_err(|_| anyhow!("its signature does not fit its content"))?;
    Ok(signer)
}

impl AsRef<Self> for PublicKey {
    fn as_ref(&self) -> &Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use minisign::{KeyAlgorithm, KeyPair};

    use super::*;

    fn pair() -> KeyPair {
        KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519).unwrap()
    }

    #[test]
    fn a_key_reads_the_same_as_a_line_or_a_file_and_a_secret_one_is_not_repeated() {
        let pair = pair();
        let file = pair.pk.to_box().unwrap().into_string();
        let line = format!(" {} ", pair.pk.to_base64());
        for text in [line, file.replace('\n', "\r\n"), file] {
            assert_eq!(PublicKey::try_from(text).unwrap().0, pair.pk);
        }
        let secret = pair.sk.to_box(None).unwrap().into_string();
        assert!(PublicKey::try_from(secret).is_err());
    }

    #[test]
    fn no_cut_or_changed_byte_lets_other_content_pass() {
        let signer = pair();
        let keys = [PublicKey(pair().pk), PublicKey(signer.pk)];
        let data = b"serial 2";
        let signature = minisign::sign(None, &signer.sk, &data[..], None, None);
        let signature = signature.unwrap().into_string();
        assert_eq!(verify(&keys, data, &signature).unwrap(), &keys[1]);
        assert!(verify(&keys[..1], data, &signature).is_err());
        let mut random = fastrand::Rng::with_seed(20);
        for at in 0..signature.trim_end().len() {
            assert!(
                verify(&keys, data, &signature[..at]).is_err(),
                "cut at {at}"
            );
            let mut changed = signature.clone();
            changed.replace_range(at..=at, &random.char(..).to_string());
            assert!(verify(&keys, b"serial 3", &changed).is_err(), "{changed}");
        }
    }
}
