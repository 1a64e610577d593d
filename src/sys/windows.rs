//! The ANSI code page, in which nvcc.exe reads its arguments and writes its output, and short file
//! names. Other systems have neither.

pub(crate) use platform::{fits_code_page, short_path};

/// What a tool printed or wrote. nvcc 13.0 writes paths in the ANSI code page, in its dry runs and
/// messages as in its depfiles, and copies other lines from files that are in UTF-8.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let line =
        |line| str::from_utf8(line).map_or_else(|_| platform::from_ansi(line), str::to_owned);
    let text: String = bytes.split_inclusive(|&byte| byte == b'\n').map(line).collect();
    if cfg!(windows) { text.replace("\r\n", "\n") } else { text }
}

#[cfg(not(windows))]
mod platform {
    use std::path::{Path, PathBuf};

    pub fn from_ansi(bytes: &[u8]) -> String {
        String::from_utf8_lossy(bytes).into_owned()
    }

    pub fn fits_code_page(_: char) -> bool {
        true
    }

    pub fn short_path(_: &Path) -> Option<PathBuf> {
        None
    }
}

#[cfg(windows)]
#[allow(unsafe_code)]
mod platform {
    use std::ffi::OsString;
    use std::os::windows::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};
    use std::ptr::{null, null_mut};

    const CP_ACP: u32 = 0;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn MultiByteToWideChar(
            page: u32,
            flags: u32,
            from: *const u8,
            len: i32,
            to: *mut u16,
            room: i32,
        ) -> i32;
        fn WideCharToMultiByte(
            page: u32,
            flags: u32,
            from: *const u16,
            len: i32,
            to: *mut u8,
            room: i32,
            default: *const u8,
            used_default: *mut i32,
        ) -> i32;
        fn GetShortPathNameW(long: *const u16, short: *mut u16, room: u32) -> u32;
    }

    pub fn from_ansi(bytes: &[u8]) -> String {
        let mut wide = vec![0; bytes.len()];
        let len = i32::try_from(bytes.len()).unwrap_or(i32::MAX);
        // SAFETY: both buffers have at least `len` items.
        let written =
            unsafe { MultiByteToWideChar(CP_ACP, 0, bytes.as_ptr(), len, wide.as_mut_ptr(), len) };
        String::from_utf16_lossy(&wide[..written as usize])
    }

    /// Whether the character survives a round trip through the code page, and does not become `?`
    /// or a similar letter.
    pub fn fits_code_page(c: char) -> bool {
        let (mut wide, mut bytes) = ([0; 2], [0; 8]);
        let len = c.encode_utf16(&mut wide).len() as i32;
        // SAFETY: the lengths are within the buffers, and the last two arguments are optional.
        let written = unsafe {
            WideCharToMultiByte(
                CP_ACP,
                0,
                wide.as_ptr(),
                len,
                bytes.as_mut_ptr(),
                8,
                null(),
                null_mut(),
            )
        };
        from_ansi(&bytes[..written as usize]).chars().eq([c])
    }

    /// The short form of a path, such as `C:\PROGRA~1`. On a volume without short names it is the
    /// path itself.
    pub fn short_path(path: &Path) -> Option<PathBuf> {
        let long: Vec<u16> = path.as_os_str().encode_wide().chain([0]).collect();
        let mut short = [0; 1024];
        // SAFETY: `long` ends with a zero, and the length is that of `short`.
        let len =
            unsafe { GetShortPathNameW(long.as_ptr(), short.as_mut_ptr(), short.len() as u32) };
        // If the buffer is too small, the result is the length that it would need.
        short.get(..len as usize).filter(|_| len > 0).map(|short| OsString::from_wide(short).into())
    }
}
