//! Reading the server's name out of a ClientHello.

use mcpfence_ebpf::hosted::{HelloReader, HelloStep, name_hash};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn with_length(width: usize, bytes: &[u8]) -> Vec<u8> {
    [
        &bytes.len().to_be_bytes()[size_of::<usize>() - width..],
        bytes,
    ]
    .concat()
}

fn extension(kind: u16, data: &[u8]) -> Vec<u8> {
    [&kind.to_be_bytes()[..], &with_length(2, data)].concat()
}

fn server_name(name: &str) -> Vec<u8> {
    let entry = [&[0][..], &with_length(2, name.as_bytes())].concat();
    extension(0, &with_length(2, &entry))
}

fn hello(session: &[u8], extensions: &[Vec<u8>]) -> Vec<u8> {
    let body = [
        vec![3; 34],
        with_length(1, session),
        with_length(2, &[0x13, 0x01]),
        with_length(1, &[0]),
        with_length(2, &extensions.concat()),
    ];
    let message = [vec![1], with_length(3, &body.concat())].concat();
    [vec![0x16, 3, 1], with_length(2, &message)].concat()
}

/// The last step, and the hash if it found a name.
fn read(bytes: &[u8]) -> (HelloStep, Option<u64>) {
    let mut reader = HelloReader::START;
    while let Some(&byte) = bytes.get(reader.offset as usize) {
        match reader.feed(byte) {
            HelloStep::NeedMore => {}
            HelloStep::Named => return (HelloStep::Named, Some(reader.hash)),
            HelloStep::Nameless => return (HelloStep::Nameless, None),
        }
    }
    (HelloStep::NeedMore, None)
}

#[test]
fn case_and_a_final_dot_do_not_count_and_all_else_does() {
    let hash_of = |name| read(&hello(&[], &[server_name(name)])).1;
    let known = Some(name_hash("mcp.vendor.test"));
    for name in ["mcp.vendor.test", "MCP.Vendor.TEST", "mcp.vendor.test."] {
        assert_eq!(hash_of(name), known, "{name}");
    }
    for name in [
        "a.mcp.vendor.test",
        "mcp.vendor.test.a",
        "mcpvendor.test",
        "",
    ] {
        assert_ne!(hash_of(name), known, "{name}");
    }
}

#[test]
fn the_end_of_the_random_is_kept() {
    let mut bytes = hello(&[], &[server_name("mcp.vendor.test")]);
    bytes[39..43].copy_from_slice(b"abcd");
    let mut reader = HelloReader::START;
    while reader.feed(bytes[reader.offset as usize]) == HelloStep::NeedMore {}
    assert_eq!(&reader.random.to_be_bytes(), b"abcd");
}

#[test]
fn a_name_counts_only_in_its_place_in_a_hello() {
    let name = server_name("mcp.vendor.test");
    let inside_another = hello(&[], &[extension(21, &name)]);
    let after_the_end = [hello(&[], &[]), name.clone()].concat();
    let mut server_hello = hello(&[], std::slice::from_ref(&name));
    server_hello[5] = 2;
    let mut other_protocol = hello(&[], &[name]);
    other_protocol[1] = 0;
    for bytes in [inside_another, after_the_end, server_hello, other_protocol] {
        assert_eq!(read(&bytes).0, HelloStep::Nameless);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_name_is_found_among_any_extensions_and_not_before_its_last_byte(
        name in "[a-z0-9.-]{0,252}[a-z]",
        session in vec(any::<u8>(), 0..=32),
        before in vec((1_u16.., vec(any::<u8>(), 0..300)), 0..20),
    ) {
        let mut extensions: Vec<_> = before.iter().map(|(kind, data)| extension(*kind, data)).collect();
        extensions.push(server_name(&name));
        let bytes = hello(&session, &extensions);
        prop_assert_eq!(read(&bytes).1, Some(name_hash(&name)));
        prop_assert_eq!(read(&bytes[..bytes.len() - 1]).0, HelloStep::NeedMore);
    }

    #[test]
    fn a_damaged_hello_gives_no_other_known_name(
        changes in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let other = server_name("mcp.other.test");
        let mut bytes = hello(&[7; 32], &[extension(21, &other), server_name("mcp.vendor.test")]);
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        prop_assert_ne!(read(&bytes).1, Some(name_hash("mcp.other.test")));
    }
}
