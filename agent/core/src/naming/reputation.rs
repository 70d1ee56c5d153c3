//! What a name alone says about a program.

use super::words::{is_listed, last_part};
use crate::identity::ServerName;

/// Programs that people pipe text through, and that are no MCP servers.
const FILTERS: &str = "cat tac tee head tail sort uniq wc tr cut paste join comm nl fold fmt pr \
    expand unexpand rev od xxd hexdump strings split csplit shuf dd column col iconv dos2unix \
    unix2dos base32 base64 basenc cksum sum b2sum b3sum md5sum sha1sum sha224sum sha256sum \
    sha384sum sha512sum coreutils busybox grep rg ag sed awk gawk mawk nawk diff cmp patch file \
    xargs less more bat batcat fzf sponge pv ts logger systemd-cat gzip pigz bzip2 xz zstd lz4 \
    brotli zip tar cpio jq gojq jaq yq fx mlr git git-lfs gpg age openssl curl wget sqlite3 psql \
    xclip xsel wl-copy pandoc delta shellcheck shfmt gofmt rustfmt clang-format ruff biome";
const FILTER_PACKAGES: &str = "npm:prettier npm:eslint npm:@biomejs/cli npm:json py:json.tool \
    py:black py:base64 py:gzip py:pygmentize py:yq";

/// Whether the name alone says that this is an MCP server, whoever feeds it.
pub fn is_known_server(name: &ServerName) -> bool {
    let name = name.as_str();
    let last = last_part(name).to_ascii_lowercase();
    let words: Vec<&str> = last.split(['-', '_', '.']).collect();
    name.starts_with("url:")
        || name.starts_with("npm:@modelcontextprotocol/server-")
        || words.last() == Some(&"mcp")
        || words.contains(&"mcp") && words.contains(&"server")
}

/// Whether the name alone says that this is no MCP server, whatever it is fed.
pub fn is_known_filter(name: &ServerName) -> bool {
    let name = name.as_str();
    name.starts_with("exe:") && is_listed(last_part(name), FILTERS)
        || is_listed(name, FILTER_PACKAGES)
}
