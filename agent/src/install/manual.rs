//! Man pages and shell completions, generated from the command line's definition.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::files;

/// A generated file, with its path under a `share` directory.
pub struct Page {
    pub path: PathBuf,
    pub content: Vec<u8>,
}

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/mcpfence"),
    (Shell::Fish, "fish/vendor_completions.d/mcpfence.fish"),
    (Shell::Zsh, "zsh/site-functions/_mcpfence"),
];

/// Every man page and completion script of `command`.
pub fn pages(command: Command) -> Result<Vec<Page>> {
    // Completion scripts would offer hidden commands too.
    let visible = command.get_subcommands().filter(|sub| !sub.is_hide_set());
    let mut command = Command::new("mcpfence")
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .subcommands(visible.cloned())
        .subcommand_required(true)
        .disable_help_subcommand(true);
    command.build();

    let mut pages = Vec::new();
    add_man_pages(&command, &mut pages)?;
    for (shell, path) in COMPLETIONS {
        let mut content = Vec::new();
        clap_complete::generate(shell, &mut command, "mcpfence", &mut content);
        let path = path.into();
        pages.push(Page { path, content });
    }
    Ok(pages)
}

/// Writes the pages under a `share` directory.
pub fn write(pages: &[Page], share: &Path) -> Result<()> {
    let write = |page: &Page| files::place(&share.join(&page.path), &*page.content, 0o644);
    pages.iter().try_for_each(write)
}

fn add_man_pages(command: &Command, pages: &mut Vec<Page>) -> Result<()> {
    let man = Man::new(command.clone()).source(concat!("mcpfence ", env!("CARGO_PKG_VERSION")));
    let mut content = Vec::new();
    man.render(&mut content)?;
    let path = PathBuf::from("man/man1").join(man.get_filename());
    pages.push(Page { path, content });
    command
        .get_subcommands()
        .filter(|sub| !sub.is_hide_set())
        .try_for_each(|sub| add_man_pages(sub, pages))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn visible_commands_are_documented_and_hidden_ones_are_not() {
        let pages = pages(crate::cli::Cli::command()).unwrap();
        let text = |path: &str| {
            let page = pages.iter().find(|page| page.path.ends_with(path))?;
            Some(String::from_utf8_lossy(&page.content))
        };

        assert!(text("mcpfence.1").unwrap().contains("doctor"));
        assert!(text("mcpfence-policy-check.1").is_some());
        assert!(text("mcpfence-passthrough.1").is_none());
        for (_, script) in COMPLETIONS {
            let script = text(script).unwrap();
            assert!(script.contains("doctor") && !script.contains("passthrough"));
        }
    }
}
