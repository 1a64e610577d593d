//! The build records that the linker has gathered from the guards of this program's crates.

/// Each record is text between NULs.
pub(super) fn records() -> impl Iterator<Item = &'static str> {
    let texts = section().split(|&byte| byte == 0).filter(|text| !text.is_empty());
    texts.map(|text| str::from_utf8(text).unwrap_or_default())
}

#[allow(unsafe_code)]
fn section() -> &'static [u8] {
    // An ELF linker defines symbols for both ends of a section, but only if the section exists. The
    // filler byte makes sure that it does.
    #[cfg(target_os = "linux")]
    let (start, end) = {
        #[unsafe(link_section = "fatbin_records")]
        static FILLER: u8 = 0;
        unsafe extern "C" {
            static __start_fatbin_records: u8;
            static __stop_fatbin_records: u8;
        }
        std::hint::black_box(&FILLER);
        (&raw const __start_fatbin_records, &raw const __stop_fatbin_records)
    };
    // A COFF linker sorts the parts of a section by what follows the `$`, which is `m` for the guards.
    #[cfg(windows)]
    let (start, end) = {
        #[unsafe(link_section = ".fbrec$a")]
        static START: u8 = 0;
        #[unsafe(link_section = ".fbrec$z")]
        static END: [u8; 2] = [0; 2];
        (&raw const START, (&raw const END).cast::<u8>())
    };
    #[cfg(not(any(target_os = "linux", windows)))]
    let (start, end) = (std::ptr::dangling::<u8>(), std::ptr::dangling::<u8>());

    // Without this, the optimiser may assume that the pointer can reach only one byte.
    let start = std::hint::black_box(start);
    // SAFETY: both addresses are in one read-only section, which stays loaded, and they are in order.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}
