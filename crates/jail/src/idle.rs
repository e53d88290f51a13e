//! Unsafe: lets a supervisor that mostly waits give up the pages that only its start needed.

#![allow(unsafe_code)]

use std::{ffi::c_void, ptr};

/// Unmaps the pages of this program's code and constants, the embedded guest among them. Those
/// that are needed again come back from the page cache; the rest the kernel is free to reuse.
pub fn release_program_pages() {
    extern "C" fn release(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> libc::c_int {
        // SAFETY: the C library passes a valid record, with that many headers behind its pointer.
        let (base, headers) = unsafe {
            let info = &*info;
            (
                info.dlpi_addr as usize,
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        let page = rustix::param::page_size();
        let is_constant =
            |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0;
        for segment in headers.iter().filter(is_constant) {
            let start = base + segment.p_vaddr as usize;
            let (first, end) = (
                start.next_multiple_of(page),
                (start + segment.p_filesz as usize) / page * page,
            );
            let address = ptr::without_provenance_mut(first);
            // SAFETY: these are whole pages of the program's file that were never writable, so a
            // later read gets the same bytes. If the call fails they merely stay.
            unsafe { libc::madvise(address, end.saturating_sub(first), libc::MADV_DONTNEED) };
        }
        // The program itself comes first, and its libraries are shared with others anyway.
        1
    }
    // SAFETY: the callback has the expected type, and uses no data pointer.
    unsafe { libc::dl_iterate_phdr(Some(release), ptr::null_mut()) };
}
