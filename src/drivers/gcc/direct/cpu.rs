//! This file identifies the CPU, for a compile with `-march=native`. It reads what gcc and clang read
//! to resolve that flag, so the call's record can be found without asking them.

use std::sync::LazyLock;

use crate::base::digest::Digest;

pub static IDENTITY: LazyLock<Digest> = LazyLock::new(|| Digest::of(&description()));

#[cfg(target_arch = "x86_64")]
fn description() -> Vec<u8> {
    const FIRST_LEAVES: [u32; 2] = [0, 0x8000_0000];
    const MAX_LEAVES: u32 = 0x40;
    const SUBLEAVES: u32 = 5;
    /// These say which core is asking.
    const TOPOLOGY_LEAVES: [u32; 4] = [0xb, 0x1f, 0x8000_001e, 0x8000_0026];

    // SAFETY: Every x86-64 CPU has this instruction. Later versions of Rust call it safe.
    #[allow(unused_unsafe)]
    let ask = |leaf, subleaf| unsafe { std::arch::x86_64::__cpuid_count(leaf, subleaf) };
    let mut description = Vec::new();
    for first in FIRST_LEAVES {
        let last = ask(first, 0).eax.min(first + MAX_LEAVES);
        for leaf in (first..=last).filter(|leaf| !TOPOLOGY_LEAVES.contains(leaf)) {
            for subleaf in 0..SUBLEAVES {
                let answer = ask(leaf, subleaf);
                // The top byte of this register is the core's number.
                let ebx = if leaf == 1 {
                    answer.ebx << 8
                } else {
                    answer.ebx
                };
                let registers = [answer.eax, ebx, answer.ecx, answer.edx];
                description.extend(registers.map(u32::to_le_bytes).as_flattened());
            }
        }
    }
    description
}

#[cfg(not(target_arch = "x86_64"))]
fn description() -> Vec<u8> {
    use bstr::ByteSlice;

    let text = std::fs::read("/proc/cpuinfo").unwrap_or_default();
    let is_steady = |line: &&[u8]| !line.contains_str("MHz");
    bstr::concat(text.lines_with_terminator().filter(is_steady))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_description_has_the_vendor_or_the_features() {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let vendor = cpuinfo.lines().find(|line| line.starts_with("vendor_id"));
        // One register holds the first four letters of the vendor's name.
        let sign = vendor.map_or("Features", |line| &line.split_once(": ").unwrap().1[..4]);
        assert!(bstr::ByteSlice::contains_str(&description()[..], sign));
    }
}
