//! This file tells whether a binary output is whole. On a full disk, some tools leave a file that is
//! cut short or empty, and still report success.

use crate::plan::Wholeness;

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = b"\x50\xed\x55\xba";

/// Some formats, such as LTO IR, do not show where they end.
pub fn of_binary(bytes: &[u8]) -> Wholeness {
    if is_elf(bytes) {
        // The tables that say where the sections are stand at the end of an ELF file.
        Wholeness::proven_if(object::File::parse(bytes).is_ok())
    } else if bytes.starts_with(FATBIN_MAGIC) {
        Wholeness::proven_if(
            fatbin_length(bytes).is_some_and(|length| length <= bytes.len() as u64),
        )
    } else {
        Wholeness::likely_if(!bytes.is_empty())
    }
}

pub fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(ELF_MAGIC)
}

/// The header gives its own length and that of the rest.
fn fatbin_length(bytes: &[u8]) -> Option<u64> {
    let header = u16::from_le_bytes(bytes.get(6..8)?.try_into().ok()?);
    let rest = u64::from_le_bytes(bytes.get(8..16)?.try_into().ok()?);
    rest.checked_add(header.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_elf_file_or_a_fatbin_without_its_end_is_cut() {
        let elf = std::fs::read("/bin/sh").unwrap();
        let fatbin = b"\x50\xed\x55\xba\x01\0\x10\0\x04\0\0\0\0\0\0\0data".to_vec();
        for whole in [elf, fatbin] {
            assert_eq!(of_binary(&whole), Wholeness::Proven);
            assert_eq!(of_binary(&whole[..whole.len() - 1]), Wholeness::Cut);
        }
    }
}
