//! The secret key with which a bundle or a decision is signed.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use mcpfence_core::policy::{self, Source};
use minisign::{SecretKey, SecretKeyBox};

const PASSWORD_VARIABLE: &str = "MCPFENCE_KEY_PASSWORD";

#[derive(clap::Args)]
pub(crate) struct KeyArg {
    /// The secret key to sign with, from `minisign -G`. Its password is asked for, or is in
    /// MCPFENCE_KEY_PASSWORD [default: ~/.minisign/minisign.key]
    #[arg(long, value_name = "FILE", env = "MCPFENCE_KEY")]
    key: Option<PathBuf>,
}

pub(crate) struct SigningKey(SecretKey);

impl KeyArg {
    pub(crate) fn open(&self) -> Result<SigningKey> {
        let usual = env::home_dir().map(|home| home.join(".minisign/minisign.key"));
        let path = self.key.clone().or(usual).context("give a --key")?;
        let bytes = std::fs::read(&path);
        let path = path.display().to_string();
        let bytes = bytes
            .with_context(|| format!("cannot read the key {path}; `minisign -G` makes one"))?;
        let source = Source { path, bytes };
        let key = unlock(&source).with_context(|| format!("cannot use the key {}", source.path))?;
        Ok(SigningKey(key))
    }
}

fn unlock(file: &Source) -> Result<SecretKey> {
    let text = policy::decode(file).map_err(|found| anyhow!(found.message))?;
    let encoded = text.trim().lines().last().unwrap_or_default().trim();
    let boxed = SecretKeyBox::from(format!("untrusted comment:\n{encoded}"));
    if let Ok(key) = boxed.clone().into_unencrypted_secret_key() {
        return Ok(key);
    }
    let is_public = minisign::PublicKey::from_base64(encoded).is_ok();
    anyhow::ensure!(!is_public, "it is a public key; give the secret one");
    let password = match env::var(PASSWORD_VARIABLE) {
        Ok(password) => password,
        Err(_) => rpassword::prompt_password("The key's password: ")
            .with_context(|| format!("cannot ask for its password; set {PASSWORD_VARIABLE}"))?,
    };
    boxed
        .into_secret_key(Some(password))
        .map_err(|error| anyhow!("{error}"))
}

impl SigningKey {
    /// The text of a `.minisig` file. `comment` is signed too, and `minisign -V` shows it.
    pub(crate) fn sign(&self, text: &str, comment: &str) -> Result<String> {
        let signature = minisign::sign(
            None,
            &self.0,
            text.as_bytes(),
            Some(comment),
            Some("signed by mcpfence"),
        )?;
        Ok(signature.into_string())
    }
}
