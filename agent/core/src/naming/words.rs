//! Small pieces of command lines, paths and names.

/// `list` is words with blanks between them.
pub(super) fn is_listed(word: &str, list: &str) -> bool {
    list.contains(word) && list.split_ascii_whitespace().any(|listed| listed == word)
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(super) fn last_part(name: &str) -> &str {
    name.rsplit(['/', ':']).next().unwrap_or(name)
}

/// A program's file name without its version, as in `python3.12`, or the `.exe` that npm
/// packages give theirs.
pub(super) fn program_kind(path: &str) -> &str {
    let name = file_name(path).trim_end_matches(".exe");
    name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c))
}

/// The innermost package that holds a file.
pub fn npm_package(path: &str) -> Option<&str> {
    let inside = path.rsplit_once("/node_modules/")?.1;
    let parts = if inside.starts_with('@') { 2 } else { 1 };
    let end = inside.match_indices('/').nth(parts - 1)?.0;
    inside.get(..end)
}

/// The value of `--option value` or `--option=value`.
pub(super) fn value_of<'a>(args: &'a [String], option: &str) -> Option<&'a str> {
    for (index, word) in args.iter().enumerate() {
        match word.strip_prefix(option) {
            Some("") => return args.get(index + 1).map(String::as_str),
            Some(rest) if rest.starts_with('=') => return rest.get(1..),
            _ => {}
        }
    }
    None
}

/// The position of the first word that is neither an option nor the value of one.
pub(super) fn first_operand(args: &[String], takes_value: impl Fn(&str) -> bool) -> Option<usize> {
    let mut index = 0;
    loop {
        let word = args.get(index)?;
        if !word.starts_with('-') {
            return Some(index);
        }
        let has_value = args
            .get(index + 1)
            .is_some_and(|next| !next.starts_with('-'));
        index += if has_value && takes_value(word) { 2 } else { 1 };
    }
}
