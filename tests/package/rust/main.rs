//! Uses the installed library through the bindings that bindgen makes of its headers.

#[allow(warnings)]
mod pond {
    include!(env!("MILLPOND_BINDINGS"));
}

use pond::*;
use std::ffi::CStr;
use std::ptr::null_mut;

fn check(status: pond_status_t) {
    let message = unsafe { CStr::from_ptr(pond_last_error()) };
    assert_eq!(status, pond_status_t_POND_OK, "{:?}", message);
}

fn main() {
    let (mut device, mut pool, mut stream, mut block) = (null_mut(), null_mut(), null_mut(), null_mut());
    unsafe {
        let mut stats: pond_pool_stats_t = std::mem::zeroed();
        stats.struct_size = std::mem::size_of_val(&stats) as _;
        check(pond_device_open(b"host\0".as_ptr().cast(), &mut device));
        check(pond_pool_create(device, std::ptr::null(), &mut pool));
        check(pond_stream_create(device, &mut stream));
        check(pond_pool_alloc(pool, 3, stream, &mut block));
        check(pond_stream_fill(stream, block, b'z', 3));
        check(pond_stream_synchronize(stream));
        check(pond_pool_get_stats(pool, &mut stats));
        let bytes = std::slice::from_raw_parts(block.cast::<u8>(), stats.live_bytes as usize);
        println!("{}", String::from_utf8_lossy(bytes));
        check(pond_pool_free(pool, block, stream));
        pond_stream_release(stream);
        pond_pool_release(pool);
        pond_device_release(device);
    }
}
