//! Paths as text, with no look at the file system.

/// An absolute path with no `.`, no `..` and no doubled or trailing slash. Links play no part.
pub fn tidy(text: &str) -> String {
    let mut path = String::with_capacity(text.len());
    for name in text.split('/') {
        match name {
            "" | "." => {}
            ".." => path.truncate(path.rfind('/').unwrap_or(0)),
            _ => path.extend(["/", name]),
        }
    }
    if path.is_empty() {
        path.push('/');
    }
    path
}

/// What follows `top` in a path that is `top` or lies below it.
pub fn below<'a>(top: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(top.trim_end_matches('/'))
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
}
