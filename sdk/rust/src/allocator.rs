//! An allocator for instances that live for one reconcile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

/// It is enough for most reconciles, and the host keeps this much of an instance's memory ready for the next one.
const BUFFER_BYTES: usize = 128 << 10;

/// Serves a reconcile's first allocations from a fixed buffer, and the rest from Rust's usual allocator.
///
/// That one starts by growing the instance's memory, which the host has to undo after each reconcile. To use this:
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: oarlock_sdk::Allocator = oarlock_sdk::Allocator::new();
/// ```
pub struct Allocator {
    buffer: UnsafeCell<[u8; BUFFER_BYTES]>,
    /// How much of the buffer is taken. Only the latest block can be given back.
    used: AtomicUsize,
}

// SAFETY: `used` gives each part of the buffer to one caller at a time.
unsafe impl Sync for Allocator {}

impl Allocator {
    /// Makes an allocator whose buffer is free.
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self { buffer: UnsafeCell::new([0; BUFFER_BYTES]), used: AtomicUsize::new(0) }
    }

    fn start(&self) -> *mut u8 {
        self.buffer.get().cast()
    }

    /// Where a block is in the buffer, if it is there.
    fn offset_of(&self, block: *mut u8) -> Option<usize> {
        Some(block.addr().wrapping_sub(self.start().addr())).filter(|&offset| offset < BUFFER_BYTES)
    }

    /// Moves the end of the latest block. It fails if `from` is not that end, or the buffer has no room.
    fn move_end(&self, from: usize, to: usize) -> bool {
        to <= BUFFER_BYTES && self.used.compare_exchange(from, to, AcqRel, Relaxed).is_ok()
    }
}

// The methods are not inlined, because that would make a plugin 6% larger.
//
// SAFETY: blocks in the buffer are aligned, and do not overlap while they are in use. All others are the system's.
unsafe impl GlobalAlloc for Allocator {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let used = self.used.load(Relaxed);
        let offset = used + (self.start().addr() + used).wrapping_neg() % layout.align();
        if self.move_end(used, offset.saturating_add(layout.size())) {
            return self.start().wrapping_add(offset);
        }
        // SAFETY: the caller's layout is valid.
        unsafe { System.alloc(layout) }
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.offset_of(block) {
            Some(offset) => _ = self.move_end(offset + layout.size(), offset),
            // SAFETY: it is not in the buffer, so it came from there.
            None => unsafe { System.dealloc(block, layout) },
        }
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let Some(offset) = self.offset_of(block) else {
            // SAFETY: it is not in the buffer, so it came from there.
            return unsafe { System.realloc(block, layout, size) };
        };
        if self.move_end(offset + layout.size(), offset + size) {
            return block;
        }
        // SAFETY: the caller's size is valid for this alignment, and the two blocks do not overlap.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                block.copy_to_nonoverlapping(moved, layout.size().min(size));
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_keep_their_contents_inside_and_beyond_the_buffer() {
        let mut seed = 1u32;
        let mut random = |bound: usize| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 8) as usize % bound
        };
        let allocator = Box::new(Allocator::new());
        let mut blocks: Vec<(*mut u8, Layout, u8)> = Vec::new();
        let mut in_buffer = 0;
        for step in 0..2000 {
            let size = 1 + random(3000);
            // The latest block is the one that can be resized in place.
            let place = blocks.len().saturating_sub(1 + random(3));
            // SAFETY: each block is used within its layout, and not after it is freed.
            unsafe {
                let (block, layout) = if blocks.is_empty() || random(2) == 0 {
                    let layout = Layout::from_size_align(size, 1 << random(8)).unwrap();
                    (allocator.alloc(layout), layout)
                } else {
                    let (block, layout, fill) = blocks.remove(place);
                    if random(2) == 0 {
                        allocator.dealloc(block, layout);
                        continue;
                    }
                    let moved = allocator.realloc(block, layout, size);
                    assert!(
                        std::slice::from_raw_parts(moved, size.min(layout.size())).iter().all(|&byte| byte == fill)
                    );
                    (moved, Layout::from_size_align(size, layout.align()).unwrap())
                };
                assert_eq!(block.addr() % layout.align(), 0);
                block.write_bytes(step as u8, size);
                blocks.push((block, layout, step as u8));
                in_buffer += usize::from(allocator.offset_of(block).is_some());
            }
        }
        for (block, layout, fill) in blocks {
            // SAFETY: it is still allocated.
            assert!(unsafe { std::slice::from_raw_parts(block, layout.size()) }.iter().all(|&byte| byte == fill));
        }
        assert!((80..1000).contains(&in_buffer), "{in_buffer} blocks were in the buffer");
    }
}
