//! Prints each secret in the text files that its input names, to count false alarms.

use std::{fs, io};

use mcpfence_core::{json, secret, text};

fn main() {
    let mut bytes = 0;
    for path in io::stdin().lines().map_while(Result::ok) {
        let Ok(source) = fs::read_to_string(&path) else {
            continue;
        };
        bytes += source.len();
        let mut result = Vec::new();
        json::quote(&source, &mut result);
        for found in secret::find(&result) {
            let start = String::from_utf8_lossy(&result[found.range]);
            println!("{}\t{path}\t{}", found.kind, text::clipped(&start, 60));
        }
    }
    eprintln!("{} MB read", bytes / 1_000_000);
}
