#[path = "../bpf/inputs.rs"]
mod inputs;

use std::fs;
use std::path::Path;

#[test]
fn the_committed_object_was_built_from_these_sources() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    assert_eq!(
        fs::read_to_string(root.join(inputs::HASH_FILE)).unwrap(),
        inputs::hash(&root).unwrap(),
        "the eBPF object is stale: run `cargo xtask ebpf`"
    );
}
