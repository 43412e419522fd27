//! A machine of 4 GiB gives one process gigabytes.
#![no_std]
#![no_main]

extern crate alloc;

mod slow {
    use alloc::vec::Vec;
    use rel4::Result;
    use rel4::memory::{self, PAGE_SIZE};

    /// Numbers the pages of `blocks`, and checks that no two are the same memory.
    fn check_pages(blocks: &mut [&mut [u8]]) {
        let pages = blocks
            .iter_mut()
            .flat_map(|block| block.chunks_mut(PAGE_SIZE));
        for (number, page) in pages.enumerate() {
            assert_eq!(page[..8], [0; 8]);
            page[..8].copy_from_slice(&(number + 1).to_le_bytes());
        }
        let pages = blocks.iter().flat_map(|block| block.chunks(PAGE_SIZE));
        for (number, page) in pages.enumerate() {
            assert_eq!(page[..8], (number + 1).to_le_bytes());
        }
    }

    #[rel4::test]
    async fn a_mapping_of_1_gib() -> Result<()> {
        check_pages(&mut [&mut memory::map(1 << 30).await?]);
        Ok(())
    }

    #[rel4::test]
    async fn a_heap_of_1536_mib_in_one_block() {
        check_pages(&mut [&mut alloc::vec![0; 1536 << 20]]);
    }

    #[rel4::test]
    async fn a_heap_of_1536_mib_in_small_blocks() {
        let mut blocks = Vec::from_iter((0..1536 * 16).map(|_| alloc::vec![0; 64 << 10]));
        check_pages(&mut Vec::from_iter(
            blocks.iter_mut().map(Vec::as_mut_slice),
        ));
    }
}
