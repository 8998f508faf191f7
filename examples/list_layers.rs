//! Lists a model's layers from Rust, and reads the end of a tensor in each.
//!
//!     bindgen include/weightmap.h -o examples/weightmap.rs
//!     rustc --edition 2021 examples/list_layers.rs -L build -l static=weightmap -l z
#[allow(warnings)]
mod weightmap;

use std::ffi::{CStr, CString};
use std::mem::{size_of, size_of_val, zeroed};
use std::ptr::{null, null_mut};
use weightmap::*;

unsafe fn check(call: impl FnOnce(*mut wm_error) -> wm_status) -> Result<(), String> {
    let mut error: wm_error = zeroed();
    match call(&mut error) {
        WM_STATUS_OK => Ok(()),
        _ => Err(CStr::from_ptr(error.message.as_ptr()).to_string_lossy().into()),
    }
}

unsafe fn last_value(tensor: *const wm_tensor) -> Result<f32, String> {
    let last = wm_slice { kind: WM_SLICE_RANGE, start: -1, stop: WM_SLICE_OMITTED, step: 1 };
    let slices = vec![last; wm_tensor_rank(tensor).try_into().unwrap()];
    let (mut floats, mut corner, mut value) = (null_mut(), null_mut(), [0f32]);
    check(|error| wm_tensor_cast(tensor, WM_DTYPE_F32, WM_CAST_SATURATE, &mut floats, error))?;
    check(|error| wm_tensor_slice(floats, slices.as_ptr(), wm_tensor_rank(tensor), &mut corner, error))?;
    let size = size_of_val(&value).try_into().unwrap();
    check(|error| wm_tensor_read(corner, value.as_mut_ptr().cast(), size, null(), error))?;
    wm_tensor_release(corner);
    wm_tensor_release(floats);
    Ok(value[0])
}

fn main() -> Result<(), String> {
    let location = CString::new(std::env::args().nth(1).ok_or("name a model")?).unwrap();
    let (mut model, mut layers) = (null_mut(), null_mut());
    unsafe {
        let options = wm_open_options {
            struct_size: size_of::<wm_open_options>().try_into().unwrap(),
            flags: WM_OPEN_DEQUANTIZE | WM_OPEN_NO_MMAP,
            ..zeroed()
        };
        check(|error| wm_model_open(location.as_ptr(), &options, &mut model, error))?;
        check(|error| wm_layers_find(model, null(), &mut layers, error))?;
        for index in 0..wm_layers_count(layers) {
            let layer = wm_layers_get(layers, index);
            let name = CStr::from_ptr(wm_layer_name(layer)).to_string_lossy();
            let value = last_value(wm_layer_tensor(layer, 0))?;
            println!("{name} {} {value}", wm_layer_bytes(layer));
        }
        wm_layers_release(layers);
        wm_model_release(model);
    }
    Ok(())
}
