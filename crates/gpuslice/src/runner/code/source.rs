//! Compiles a user's source, together with a scheduler for its device functions.

use std::ffi::CString;
use std::fmt::Write;

use gpuslice_driver::cuda::nvrtc;
use gpuslice_driver::device::Shape;

use super::{Code, Kernel, Loaded, MOST_ARGUMENTS, Module, Scheduler, Type};
use crate::memory::{Buffer, default_pool};
use crate::runner::program::MOST_FUNCTIONS;
use crate::{Card, Error, Result, Stream};

/// Each entry's parameters are described in this many pairs of bytes, a kind and a size, up to a kind of 0.
const PAIRS: usize = MOST_ARGUMENTS + 1;

/// What to take from a source. Each is named as the source itself would, so `scale<float>` is a name.
#[derive(Clone, Debug)]
pub struct Entries<'a> {
    /// `__global__` functions.
    pub kernels: &'a [&'a str],
    /// `__device__` functions. All threads of one block call one, and it must not depend on which block that is.
    pub functions: &'a [&'a str],
    /// The size of that block.
    pub threads: u32,
    /// For NVRTC, like `-I` and a folder.
    pub options: &'a [&'a str],
}

impl Default for Entries<'_> {
    fn default() -> Self {
        Self { kernels: &[], functions: &[], threads: 256, options: &[] }
    }
}

fn whole_source(source: &str, Entries { kernels, functions, threads, .. }: &Entries<'_>) -> String {
    // With it, a load may come from a cache that does not see what an earlier task of the same launch has written.
    let unrestrict = if functions.is_empty() { "" } else { "#define __restrict__\n#define __restrict\n#line 1\n" };
    let mut text = format!("{unrestrict}{}\n#line 1 \"gpuslice\"\n", source.trim_start_matches('\u{feff}'));
    text += include_str!("calls.cuh");
    text += "extern \"C\" __global__ void gpuslice_describe(unsigned char* gpuslice_out) {\n";
    for (at, name) in kernels.iter().chain(*functions).enumerate() {
        let _ =
            writeln!(text, "  gpuslice::describe<{PAIRS}>(decltype(&{name}){{}}, gpuslice_out + {});", at * 2 * PAIRS);
    }
    text += "}\n";
    if functions.is_empty() {
        return text;
    }
    let mut cases = String::new();
    for (at, name) in functions.iter().enumerate() {
        let call = format!("gpuslice::call(&{name}, gpuslice_words)");
        let _ = writeln!(cases, "    case {at}: return {call};");
        let _ = writeln!(
            text,
            "extern \"C\" __global__ void __launch_bounds__({threads}) gpuslice_alone_{at}(gpuslice::Words<decltype(&{name})> \
             gpuslice_words) {{ {call}; }}"
        );
    }
    let signature = "__device__ __forceinline__ unsigned gpuslice_run(unsigned gpuslice_which, const gpuslice::Word* gpuslice_words)";
    let _ = writeln!(text, "{signature} {{\n  switch (gpuslice_which) {{\n{cases}  }}\n  return 0;\n}}");
    text + &format!("constexpr unsigned GPUSLICE_THREADS = {threads};\n") + include_str!("resident.cuh")
}

/// Asks the compiled code itself.
fn parameters(loaded: &Loaded, count: usize) -> Result<Vec<Vec<Type>>> {
    let (kernel, stream) = (loaded.find(c"gpuslice_describe")?, Stream::new(loaded.card)?);
    let out = Buffer::new(default_pool(loaded.card)?, count * 2 * PAIRS, stream.view())?;
    // SAFETY: the kernel takes one pointer, to this many bytes.
    unsafe { loaded.card.device()?.launch(kernel, &Shape::new(1, 1), &[&out.address()], stream.view().raw()) }?;
    let type_of = |pair: &[u8]| match pair[0] {
        b'p' => Some(Type::Pointer),
        b'i' => Some(Type::Signed(pair[1])),
        b'u' => Some(Type::Unsigned(pair[1])),
        b'f' => Some(Type::Float(pair[1])),
        b'o' => Some(Type::Sized(pair[1])),
        _ => None,
    };
    Ok(out.to_vec()?.chunks(2 * PAIRS).map(|entry| entry.chunks(2).map_while(type_of).collect()).collect())
}

impl Module {
    /// Compiles CUDA C with NVRTC. Only functions of one source run in the same resident kernel.
    pub fn compile(card: Card, source: &str, entries: &Entries<'_>) -> Result<Self> {
        let &Entries { kernels, functions, threads, options } = entries;
        if !(1..=1024).contains(&threads) || functions.len() > MOST_FUNCTIONS {
            let asked = format!("{} functions on {threads} threads", functions.len());
            return Err(Error::Invalid(format!(
                "{asked} is not up to {MOST_FUNCTIONS} functions on 1 to 1024 threads"
            )));
        }
        let target = format!("-arch=sm_{}", card.device()?.architecture()?);
        let options: Vec<_> = [target].into_iter().chain(options.iter().map(|&option| option.into())).collect();
        let (image, symbols) = nvrtc::compile(&whole_source(source, entries), &options, kernels)?;
        let loaded = Loaded::new(card, &image)?;
        let scheduler = (!functions.is_empty()).then(|| {
            let kernel = loaded.find(c"gpuslice_resident")?;
            // SAFETY: the kernel is loaded.
            let room = unsafe { card.device()?.room_for_blocks(kernel, threads) }?;
            Result::<_>::Ok(Scheduler { kernel, threads, room })
        });
        let scheduler = scheduler.transpose()?;
        let alone = |at| (CString::new(format!("gpuslice_alone_{at}")).unwrap_or_default(), scheduler.zip(Some(at)));
        let places = symbols.into_iter().map(|symbol| (symbol, None)).chain((0..).map(alone));
        let described = card.beside_captures(|_| parameters(&loaded, kernels.len() + functions.len()))?;
        let entries =
            kernels.iter().chain(functions).zip(places).zip(described).map(|((&name, (symbol, resident)), types)| {
                let (raw, module) = (loaded.find(&symbol)?, Some(loaded.clone()));
                Kernel::checked(Code {
                    name: name.into(),
                    card,
                    raw,
                    parameters: Some(types),
                    resident,
                    _module: module,
                })
            });
        Ok(Self { entries: entries.collect::<Result<_>>()?, loaded })
    }
}
