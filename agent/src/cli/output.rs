//! What the reporting commands share: flags, tables, JSON lines and readable quantities.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mcpfence_core::record::line::terminal_safe;
use serde::Serialize;

use crate::control::Source;

mod table;

pub use table::{Cell, Table, Tone, use_color};
pub(crate) use table::{columns_of, fitting};

pub const DEFAULT_SOCKET: &str = crate::paths::SOCKET;
pub const DEFAULT_STATE_DIR: &str = crate::paths::STATE_DIR;

#[derive(clap::Args, Clone, Debug)]
pub struct SocketArg {
    /// The daemon's control socket
    #[arg(long, global = true, value_name = "PATH", env = "MCPFENCE_SOCKET", default_value = DEFAULT_SOCKET)]
    pub socket: PathBuf,
}

/// For commands that can work without a daemon.
#[derive(clap::Args, Clone, Debug)]
pub struct SourceArgs {
    #[command(flatten)]
    pub socket: SocketArg,
    /// Read this state directory instead of asking the daemon
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl SourceArgs {
    pub(super) fn trail(&self) -> Source {
        Source::new(&self.socket.socket, self.state_dir.as_deref())
    }

    /// The flag that makes a command that we propose read what this one read.
    pub(super) fn as_flag(&self) -> String {
        prefixed(
            " --state-dir ",
            self.state_dir.as_ref().map(|it| it.display()),
        )
    }
}

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct JsonArg {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
}

/// 1 with findings, else 0.
pub fn exit_code(findings: bool) -> ExitCode {
    ExitCode::from(u8::from(findings))
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print_json_lines([value])
}

pub fn print_json_lines(rows: impl IntoIterator<Item = impl Serialize>) -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in rows {
        writeln!(out, "{}", terminal_safe(&serde_json::to_string(&row)?))?;
    }
    Ok(out.flush()?)
}

/// As `println!` with the text escaped, and an error rather than a panic on a closed pipe.
pub fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", mcpfence_core::text::printable(text))
}

pub(crate) fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    for line in lines {
        print_line(line.as_ref())?;
    }
    Ok(())
}

/// The prefix and the value, or nothing if there is no value.
pub(crate) fn prefixed(prefix: &str, value: Option<impl Display>) -> String {
    match value {
        Some(value) => format!("{prefix}{value}"),
        None => String::new(),
    }
}

/// To the second, in the local time zone.
pub fn local_time(time: Timestamp) -> String {
    let local = TimeZone::system().to_datetime(time);
    local.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// How long ago, such as `3m`.
pub fn age(time: Timestamp) -> String {
    let micros = Timestamp::now().duration_since(time).as_micros();
    match u64::try_from(micros) {
        Ok(micros @ 1_000_000..) => duration(micros - micros % 1_000_000),
        _ => "0s".to_owned(),
    }
}

/// Microseconds as `85µs`, `1.2ms`, `40s`, `3m`, `2h` or `5d`.
pub fn duration(micros: u64) -> String {
    let seconds = micros / 1_000_000;
    match (seconds, micros) {
        (0, ..1_000) => format!("{micros}µs"),
        (0, _) => format!("{}ms", rounded(micros as f64 / 1e3)),
        (..120, _) => format!("{}s", rounded(micros as f64 / 1e6)),
        (..7_200, _) => format!("{}m", seconds / 60),
        (..172_800, _) => format!("{}h", seconds / 3_600),
        _ => format!("{}d", seconds / 86_400),
    }
}

pub fn bytes(count: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (count.max(1).ilog2() / 10).min(4);
    let scaled = count as f64 / (1u64 << (10 * power)) as f64;
    format!("{} {}", rounded(scaled), units[power as usize])
}

/// As `1 call` or `2 calls`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn rounded(number: f64) -> String {
    let digits = usize::from(number < 10.0);
    format!("{number:.digits$}")
        .trim_end_matches(".0")
        .to_owned()
}

/// Such as `2 jwt, 1 npm-token`.
pub(crate) fn counts(by_kind: &BTreeMap<String, u64>) -> String {
    let each = by_kind
        .iter()
        .map(|(kind, count)| format!("{count} {kind}"));
    Vec::from_iter(each).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_short_and_keep_their_unit() {
        let durations = [85, 1_240, 40_000_000, 200_000_000, 432_000_000_000].map(duration);
        assert_eq!(durations, ["85µs", "1.2ms", "40s", "3m", "5d"]);
        assert_eq!([0, 1536, 10 << 20].map(bytes), ["0 B", "1.5 KiB", "10 MiB"]);
    }
}
