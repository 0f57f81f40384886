//! Gives freed memory back to the system. Left alone, glibc keeps a burst's worth for good.

use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(1);
/// Larger buffers are mapped afresh each time, and no more than this idles at a heap's end.
const KEPT_BYTES: libc::c_int = crate::wire::MAPPED_BYTES as _;

#[expect(unsafe_code, reason = "no safe wrapper has these two calls")]
pub(crate) async fn keep_trimming() {
    for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it takes no pointer, and locks the allocator itself.
        unsafe { libc::mallopt(threshold, KEPT_BYTES) };
    }
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        // SAFETY: as above.
        unsafe { libc::malloc_trim(0) };
    }
}
