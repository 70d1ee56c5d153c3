//! Before Linux 6.1, a tracing program that uses a table which grows on demand makes the kernel
//! print a warning, or panic with `panic_on_warn`. There, each table gets all its room at once.

use anyhow::{Context, Result};
use aya::util::KernelVersion;
use object::{Object, ObjectSection};

/// An entry takes a page. Processes beyond this many are named from /proc.
pub(super) const MAX_EXECS: u32 = 4096;

/// The words of a `struct bpf_map_def`, and which of them has the flags.
const DEFINITION_WORDS: usize = 7;
const FLAGS: usize = 4;
const BPF_F_NO_PREALLOC: u32 = 1;

pub(super) fn is_running() -> bool {
    let is_pretended =
        cfg!(feature = "crash-points") && std::env::var_os("MCPFENCE_OLD_KERNEL").is_some();
    is_pretended || KernelVersion::current().is_ok_and(|it| it < KernelVersion::new(6, 1, 0))
}

/// A copy of the object in which no table grows on demand. aya has no option for that.
pub(super) fn preallocated(object: &[u8]) -> Result<Vec<u8>> {
    let file = object::File::parse(object).ok();
    let section = file.as_ref().and_then(|it| it.section_by_name("maps"));
    let range = section.and_then(|section| section.file_range());
    let (start, length) = range.context("the object has no tables")?;
    let mut copy = object.to_vec();
    let (words, _) = copy[start as usize..][..length as usize].as_chunks_mut();
    for definition in words.as_chunks_mut::<DEFINITION_WORDS>().0 {
        let flags = u32::from_ne_bytes(definition[FLAGS]) & !BPF_F_NO_PREALLOC;
        definition[FLAGS] = flags.to_ne_bytes();
    }
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::super::object::OBJECT;
    use super::*;

    fn tables(object: &[u8]) -> BTreeMap<String, [u32; 4]> {
        let maps = aya_obj::Object::parse(object).unwrap().maps.into_iter();
        let described = maps.map(|(name, map)| {
            let sizes = [map.key_size(), map.value_size(), map.max_entries()];
            (name, [sizes[0], sizes[1], sizes[2], map.map_flags()])
        });
        described.collect()
    }

    #[test]
    fn only_the_flag_for_growing_on_demand_is_changed() {
        let mut expected = tables(OBJECT);
        assert_eq!(expected["EXECS"][3], BPF_F_NO_PREALLOC);
        for [.., flags] in expected.values_mut() {
            *flags &= !BPF_F_NO_PREALLOC;
        }
        assert_eq!(tables(&preallocated(OBJECT).unwrap()), expected);
    }

    #[test]
    fn the_programs_use_no_helper_or_instruction_that_linux_5_15_lacks() {
        /// `bpf_task_pt_regs`. Helpers are numbered in the order in which they were added.
        const LAST_HELPER: i32 = 175;
        const CALL: u8 = 0x85;
        // A swap of bytes, a long jump, `may_goto`, and the loads that extend a sign.
        const NEWER_OPCODES: [u8; 6] = [0xd7, 0x06, 0xe5, 0x81, 0x89, 0x91];
        let functions = aya_obj::Object::parse(OBJECT).unwrap().functions;
        let mut helpers = 0;
        for function in functions.values() {
            for instruction in &function.instructions {
                assert!(
                    !NEWER_OPCODES.contains(&instruction.code),
                    "{}",
                    function.name
                );
                // Arithmetic with an offset is signed, which is newer too.
                let is_arithmetic = matches!(instruction.code & 7, 4 | 7);
                assert!(!is_arithmetic || instruction.off == 0, "{}", function.name);
                if instruction.code == CALL && instruction.src_reg() == 0 {
                    assert!(instruction.imm <= LAST_HELPER, "{}", instruction.imm);
                    helpers += 1;
                }
            }
        }
        assert!(helpers > 100);
    }
}
