//! This example caches an OpenCL program binary for the first device, loads it and runs it.
//!
//! Usage: `opencl BUILD-OPTIONS`. For example: `cargo run --example opencl -- -DGAIN=3`.

use std::error::Error;
use std::ptr;

use nvcache::{Artifacts, Cache, Compilation};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_WRITE_ONLY};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

const SOURCE: &str =
    "kernel void ramp(global int* v) { v[get_global_id(0)] = get_global_id(0) * GAIN; }";

fn main() -> Result<(), Box<dyn Error>> {
    let options = std::env::args()
        .nth(1)
        .ok_or("usage: opencl BUILD-OPTIONS")?;
    let devices = get_all_devices(CL_DEVICE_TYPE_ALL)?;
    let device = Device::new(*devices.first().ok_or("there is no OpenCL device")?);
    let context = Context::from_device(&device)?;

    // In OpenCL the driver is the compiler, so its version and the device belong in the key.
    let compilation = Compilation::new("ramp", &device.vendor()?, &device.version()?)
        .target(&device.name()?)
        .driver(&device.driver_version()?)
        .source(SOURCE)
        .options([&options]);
    let cache = Cache::open();
    let mut origin = "cached";
    let artifacts = cache.get_or_compile(&compilation, || {
        origin = "compiled";
        compile(&context, &options)
    })?;

    let binary = artifacts.get("binary").ok_or("the binary is missing")?;
    // If the driver refuses the binary, discarding it makes the next run compile again.
    let program = Program::create_and_build_from_binary(&context, &[binary], &options)
        .inspect_err(|_| cache.discard(&compilation))?;
    println!("{origin} {:?}", launch(&context, &program)?);
    Ok(())
}

fn compile(context: &Context, options: &str) -> Result<Artifacts, Box<dyn Error>> {
    let program = Program::create_and_build_from_source(context, SOURCE, options)?;
    // There is one binary for each device, and the context has one device.
    Ok(Artifacts::new().with("binary", program.get_binaries()?.concat()))
}

/// Runs the kernel on three work items, and returns what they wrote.
fn launch(context: &Context, program: &Program) -> Result<[i32; 3], Box<dyn Error>> {
    let kernel = Kernel::create(program, "ramp")?;
    let queue = CommandQueue::create_default(context, 0)?;
    let mut values = [0; 3];
    // SAFETY: the kernel takes one buffer of integers, which has an element for each work item.
    unsafe {
        let buffer =
            Buffer::<i32>::create(context, CL_MEM_WRITE_ONLY, values.len(), ptr::null_mut())?;
        ExecuteKernel::new(&kernel)
            .set_arg(&buffer)
            .set_global_work_size(values.len())
            .enqueue_nd_range(&queue)?;
        queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut values, &[])?;
    }
    Ok(values)
}
