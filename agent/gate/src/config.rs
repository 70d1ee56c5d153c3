//! The configuration file: one section for each part of the daemon.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::capture::CaptureSettings;
use crate::export::ExportSettings;
use crate::hosted::HostedSettings;
use crate::{audit, control, engine};

pub const DEFAULT_PATH: &str = "/etc/mcpfence/config.toml";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub capture: CaptureSettings,
    pub judge: engine::Settings,
    pub audit: audit::Settings,
    pub control: control::Settings,
    pub http: crate::relay::http::HttpSettings,
    pub hosted: HostedSettings,
    pub export: ExportSettings,
    pub bundle: engine::BundleSettings,
}

impl Config {
    /// With no path: the default file, or the defaults if there is none.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        ConfigSource::read(named, None)?.parse()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
            bail!("it is saved as UTF-16: save it as UTF-8");
        }
        let text = std::str::from_utf8(bytes).context("it is not UTF-8")?;
        // Not the error's own display, which quotes a line that may hold a password.
        let config: Self = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            anyhow!("line {line}: {}", error.message())
        })?;
        config.capture.check().map_err(anyhow::Error::msg)?;
        config.http.check().map_err(anyhow::Error::msg)?;
        config.hosted.check().map_err(anyhow::Error::msg)?;
        config.export.uri()?;
        config.bundle.uri()?;
        Ok(config)
    }
}

/// The configuration as root has read it, and as each gate gets it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConfigSource {
    bytes: Vec<u8>,
    /// From the command line, in place of the file's.
    fleet_store: Option<String>,
    /// For `run`, in place of the file's.
    certificate_dir: Option<PathBuf>,
}

impl ConfigSource {
    /// Also checks it. With no path: the default file, or the defaults if there is none.
    pub fn read(named: Option<&Path>, fleet_store: Option<String>) -> Result<Self> {
        let path = named.unwrap_or(Path::new(DEFAULT_PATH));
        let bytes = match File::open(path) {
            Err(error) if named.is_none() && error.kind() == io::ErrorKind::NotFound => {
                Ok(Vec::new())
            }
            opened => opened.map_err(anyhow::Error::from).and_then(read_checked),
        };
        let bytes =
            bytes.with_context(|| format!("cannot use the configuration {}", path.display()))?;
        Ok(Self {
            bytes,
            fleet_store,
            certificate_dir: None,
        })
    }

    pub fn use_certificates_in(&mut self, dir: PathBuf) {
        self.certificate_dir = Some(dir);
    }

    pub fn parse(&self) -> Result<Config> {
        let mut config = Config::parse(&self.bytes)?;
        config.judge.fleet_store = self.fleet_store.clone().or(config.judge.fleet_store);
        if let Some(dir) = &self.certificate_dir {
            config.hosted.certificate_dir.clone_from(dir);
        }
        Ok(config)
    }
}

fn read_checked(file: File) -> Result<Vec<u8>> {
    ensure!(
        file.metadata()?.mode() & 0o002 == 0,
        "anyone can write to it: chmod o-w"
    );
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    Config::parse(&bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(bytes: &[u8]) -> String {
        Config::parse(bytes).unwrap_err().to_string()
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same_or_says_why_not() {
        let config = Config::parse("\u{feff}[capture]\r\non_failure = 'kill'\r\n".as_bytes());
        assert_eq!(config.unwrap().capture.on_failure, crate::OnFailure::Kill);
        assert!(error(b"\xff\xfe[\0").contains("UTF-16"));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let misspelt = error(b"[capture]\n\non_failur = 'kill'");
        assert!(misspelt.starts_with("line 3: unknown field `on_failur`"));
        assert!(error(b"[capture]\nholds_per_second = 0").contains("above zero"));
    }
}
