//! The absolute paths that a server might make of a path as a model wrote it.

use super::facts::{Facts, Origins};
use crate::lexical::{below, tidy};

/// The kernel takes no longer path.
pub(super) const MAX_PATH_BYTES: usize = 4096;

const NO_ORIGINS: &str = "the server's folders are not known, so give an absolute path with no `$`";
const VARIABLE: &str = "some servers would expand the `$` in the path";

impl Origins {
    fn add_readings(&self, text: &str, readings: &mut Vec<String>) -> Result<(), &'static str> {
        if text.starts_with('/') {
            readings.push(text.into());
            return Ok(());
        }
        if let Some(rest) = text.strip_prefix('~') {
            if !rest.is_empty() && !rest.starts_with('/') {
                return Err("some servers would take `~` and a name for that user's home");
            }
            let home = self.home.as_ref().ok_or("the server's home is not known")?;
            readings.push(format!("{home}{rest}"));
            // Taken literally it names nothing, unless `~` exists or `..` leaves it again.
            if !self.holds_tilde && !leaves_its_start(rest) {
                return Ok(());
            }
        }
        let from_directory = format!("{}/{text}", self.directory);
        if !self.refuses(&tidy(&from_directory)) {
            readings.push(from_directory);
        }
        readings.extend(self.folders.iter().map(|folder| format!("{folder}/{text}")));
        Ok(())
    }

    fn refuses(&self, path: &str) -> bool {
        let mut folders = self.folders.iter();
        self.confined
            && !self.folders.is_empty()
            && !folders.any(|folder| below(&tidy(folder), path).is_some())
    }

    /// The path as a shell would expand it, if none of its variables is set.
    fn without_variables(&self, text: &str) -> Result<String, &'static str> {
        let variables = self.variables.as_ref().ok_or(VARIABLE)?;
        let mut parts = text.split('$');
        let mut emptied = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let rest = part.trim_start_matches(is_in_name);
            let name = &part[..part.len() - rest.len()];
            let may_be_set = Self::is_in_capitals(name) || variables.iter().any(|it| it == name);
            if may_be_set || part.starts_with(['{', '(']) {
                return Err(VARIABLE);
            }
            if name.is_empty() {
                emptied.push('$');
            }
            emptied.push_str(rest);
        }
        Ok(emptied)
    }
}

/// At least one, each of which may hold `..`. The error says why they cannot be told.
pub(super) fn of(text: &str, facts: &mut dyn Facts) -> Result<Vec<String>, &'static str> {
    check(text)?;
    let has_variable = text.split('$').skip(1).any(starts_variable);
    if text.starts_with('/') && !has_variable {
        return Ok(vec![text.into()]);
    }
    let origins = facts.origins().ok_or(NO_ORIGINS)?;
    let mut readings = Vec::new();
    origins.add_readings(text, &mut readings)?;
    if has_variable {
        origins.add_readings(&origins.without_variables(text)?, &mut readings)?;
    }
    Ok(readings)
}

fn check(text: &str) -> Result<(), &'static str> {
    let first_name = text.split('/').next().unwrap_or_default();
    if text.is_empty() {
        Err("the path is empty")
    } else if text.len() > MAX_PATH_BYTES {
        Err("the path is longer than 4096 bytes")
    } else if text.contains('\\') {
        Err("some servers would take the backslash in the path for a slash")
    } else if text.contains(|it: char| it.is_control() || it == char::REPLACEMENT_CHARACTER) {
        Err("the path has a control character")
    } else if text.starts_with(is_trimmed) || tidy(text).ends_with(is_trimmed) {
        Err("some servers would trim the blank or quote at the end of the path")
    } else if first_name.contains(':') || text.starts_with('-') {
        Err("the value may be a URL, a drive or an option, so start a path with `/` or `./`")
    } else {
        Ok(())
    }
}

fn is_trimmed(character: char) -> bool {
    character.is_whitespace() || matches!(character, '"' | '\'' | '\u{feff}')
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn starts_variable(after_dollar: &str) -> bool {
    after_dollar.starts_with(is_in_name) || after_dollar.starts_with(['{', '('])
}

pub(super) fn climbs(path: &str) -> bool {
    path.split('/').any(|name| name == "..")
}

fn leaves_its_start(path: &str) -> bool {
    let names = path.split('/').filter(|name| !matches!(*name, "" | "."));
    let mut depth = 0;
    for name in names {
        depth += if name == ".." { -1 } else { 1 };
        if depth < 0 {
            return true;
        }
    }
    false
}
