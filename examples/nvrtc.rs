//! Compiles a kernel template with NVRTC through the cache, and runs it if asked to.
//!
//! Usage: `nvrtc HEADER-TEXT [--launch] [NVRTC-OPTION...]`, with the toolkit's `lib` on `LD_LIBRARY_PATH`.
//! For example: `cargo run --example nvrtc -- '#define GAIN 3' -arch=sm_90`.

use std::error::Error;
use std::ffi::{CStr, CString, c_char};
use std::ptr;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{Ptx, result, sys};
use nvcache::{Artifacts, Cache, Compilation};

const SOURCE: &CStr =
    c"#include \"gain.h\"\ntemplate <class T> __global__ void amplify(T* v) { v[threadIdx.x] *= GAIN; }";
const NAME_EXPRESSION: &CStr = c"amplify<float>";

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let header = args
        .next()
        .ok_or("usage: nvrtc HEADER-TEXT [--launch] [NVRTC-OPTION...]")?;
    let (launches, options): (Vec<_>, Vec<_>) = args.partition(|arg| arg == "--launch");

    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers are to live integers.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
    let compilation = Compilation::new("amplify", "nvrtc", &format!("{major}.{minor}"))
        .source(SOURCE.to_bytes())
        .header("gain.h", &header)
        .options(&options)
        .part("the name expressions", NAME_EXPRESSION.to_bytes());
    let (cache, mut origin) = (Cache::open(), "cached");
    let artifacts = cache.get_or_compile(&compilation, || {
        origin = "compiled";
        compile(&CString::new(header)?, &options)
    })?;

    let (cubin, name) = artifacts
        .get("cubin")
        .zip(artifacts.get("lowered name"))
        .ok_or("an artifact is missing")?;
    let name = std::str::from_utf8(name)?;
    println!("{origin} {name}, {} bytes", cubin.len());
    if !launches.is_empty() {
        let context = CudaContext::new(0)?;
        let module = context
            .load_module(Ptx::from_binary(cubin.to_vec()))
            .inspect_err(|_| cache.discard(&compilation))?;
        let (kernel, stream) = (module.load_function(name)?, context.default_stream());
        let mut values = stream.clone_htod(&[1.0_f32, 2.0])?;
        let shape = LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (2, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the kernel takes one array of floats, and touches an element for each thread.
        unsafe {
            stream
                .launch_builder(&kernel)
                .arg(&mut values)
                .launch(shape)
        }?;
        println!("{:?}", stream.clone_dtoh(&values)?);
    }
    Ok(())
}

fn compile(header: &CStr, options: &[String]) -> Result<Artifacts, Box<dyn Error>> {
    let (mut program, mut size, mut lowered) = (ptr::null_mut(), 0, ptr::null());
    // SAFETY: the calls are made in NVRTC's order, on strings that outlive them and a buffer of the size it gave.
    unsafe {
        sys::nvrtcCreateProgram(
            &mut program,
            SOURCE.as_ptr(),
            ptr::null(),
            1,
            &header.as_ptr(),
            &c"gain.h".as_ptr(),
        )
        .result()?;
        sys::nvrtcAddNameExpression(program, NAME_EXPRESSION.as_ptr()).result()?;
        let compiled = result::compile_program(program, options);
        let log = CStr::from_ptr(result::get_program_log(program)?.as_ptr())
            .to_string_lossy()
            .into_owned();
        compiled.map_err(|_| log.clone())?;
        sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut cubin = vec![0_u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast::<c_char>()).result()?;
        sys::nvrtcGetLoweredName(program, NAME_EXPRESSION.as_ptr(), &mut lowered).result()?;
        let artifacts = Artifacts::new()
            .with("cubin", cubin)
            .with("lowered name", CStr::from_ptr(lowered).to_bytes())
            .with("log", log);
        result::destroy_program(program)?;
        Ok(artifacts)
    }
}
