//! Checks the machine code of the reduction kernels. It disassembles them, so it covers instruction
//! sets that this processor lacks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::Run;
use crate::install::Installation;

/// No function under this path may gather or scatter.
const REDUCTIONS: &str = "collectives::reduction::";
/// A kernel is `ELEMENT::Operation` under this path, and its loops are under the kernel.
const KERNELS: &str = "collectives::reduction::builtin::";

/// The name of each instruction set's loop, and of its widest registers.
const SETS: [(&str, &str); 3] = [("baseline", "xmm"), ("avx2", "ymm"), ("avx512", "zmm")];

/// Loops that may work on one element at a time, by the start of their names.
const SCALAR: [&str; 4] = [
    // SSE2 cannot multiply 64-bit integers.
    "U64::Product::baseline",
    // No set compares pairs of 16 bytes, each of which fills an SSE register.
    "I64_I32::",
    "F64_I32::",
    "F64_F64::",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Check the library that is installed there, in place of building this checkout's
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let tenon = match &args.prefix {
        Some(prefix) => Installation::find_or_build(Some(prefix))?,
        None => Installation::shipped_library()?,
    };
    let listing = Command::new("objdump")
        .args(["--disassemble", "--demangle", "--no-show-raw-insn"])
        .args(["--no-addresses", "--disassembler-options=intel"])
        .arg(tenon.library())
        .read()?;
    let kernels = check(&listing.stdout)?;
    println!(
        "{kernels} kernels are sound for each of {} instruction sets",
        SETS.len()
    );
    Ok(())
}

/// Returns how many kernels a disassembly has, or all that is wrong with them.
fn check(listing: &str) -> Result<usize> {
    let functions = functions(listing);
    let mut faults = Vec::new();
    for (name, code) in &functions {
        if let Some(slow) = code.iter().find(|instruction| instruction.is_scattered()) {
            faults.push(format!("{name} uses {}", slow.mnemonic));
        }
    }
    let kernels: Vec<_> = (functions.iter())
        .filter_map(|(name, _)| name.strip_prefix(KERNELS))
        .filter(|name| name.starts_with(char::is_uppercase) && name.split("::").count() == 2)
        .collect();
    if kernels.is_empty() {
        faults.push(format!("there are no kernels under {KERNELS}"));
    }
    let by_name: BTreeMap<_, _> = functions.iter().map(|(name, code)| (*name, code)).collect();
    for kernel in &kernels {
        for (set, register) in SETS {
            let name = format!("{kernel}::{set}");
            let may_be_scalar = SCALAR.iter().any(|start| name.starts_with(start));
            let fault = match by_name.get(&*format!("{KERNELS}{name}")) {
                None => "is missing".into(),
                Some(code) if code.iter().any(|one| one.mnemonic == "call") => {
                    "makes a call".into()
                }
                Some(code) if may_be_scalar || is_vectorised(code, register) => continue,
                Some(_) => format!("does not compute and store whole {register} registers"),
            };
            faults.push(format!("{name} {fault}"));
        }
    }
    ensure!(faults.is_empty(), "bad kernels:\n{}", faults.join("\n"));
    Ok(kernels.len())
}

/// Whether the code computes on such registers, and stores its results only from whole ones.
fn is_vectorised(code: &[Instruction<'_>], register: &str) -> bool {
    let whole = format!("{}WORD", register.to_uppercase());
    let mut stores = code.iter().filter(|one| one.is_store()).peekable();
    code.iter().any(|one| one.computes_on(register))
        && stores.peek().is_some()
        && stores.all(|store| store.operands.starts_with(&whole))
}

struct Instruction<'a> {
    mnemonic: &'a str,
    /// The destination comes first.
    operands: &'a str,
}

impl Instruction<'_> {
    fn is_scattered(&self) -> bool {
        self.mnemonic.contains("gather") || self.mnemonic.contains("scatter")
    }

    /// Whether it writes to memory other than the stack.
    fn is_store(&self) -> bool {
        let destination = self.operands.split(',').next().unwrap_or_default();
        self.is_move() && destination.contains("PTR") && !destination.contains("[rsp")
    }

    fn computes_on(&self, register: &str) -> bool {
        // Floating-point instructions on a single value end so.
        let is_scalar = !self.mnemonic.trim_start_matches('v').starts_with('p')
            && (self.mnemonic.ends_with("ss") || self.mnemonic.ends_with("sd"));
        self.operands.contains(register) && !is_scalar && !self.is_move()
    }

    /// Whether it only moves values, between registers, lanes or memory.
    fn is_move(&self) -> bool {
        [
            "mov",
            "insr",
            "insert",
            "extr",
            "broadcast",
            "unpck",
            "shuf",
            "perm",
        ]
        .iter()
        .any(|part| self.mnemonic.contains(part))
    }
}

/// The functions under [`REDUCTIONS`]. Instances of a generic one share its name.
fn functions(listing: &str) -> Vec<(&str, Vec<Instruction<'_>>)> {
    let function = |text| {
        let (name, code) = str::strip_prefix(text, '<')?.split_once(">:\n")?;
        let instructions = code.lines().map(|line| {
            let (mnemonic, operands) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
            Instruction {
                mnemonic,
                operands: operands.trim(),
            }
        });
        name.contains(REDUCTIONS)
            .then(|| (name, instructions.collect()))
    };
    listing.split("\n\n").filter_map(function).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is wrong with a kernel whose AVX-512 loop is `code`, and whose other loops are sound.
    fn verdict(code: &str) -> String {
        let listing = format!(
            "<{KERNELS}F64::Sum>:\nret\n\n\
             <{KERNELS}F64::Sum::baseline>:\naddpd xmm0,xmm1\nmovupd XMMWORD PTR [rdx],xmm0\n\n\
             <{KERNELS}F64::Sum::avx2>:\nvaddpd ymm0,ymm0,ymm1\nvmovupd YMMWORD PTR [rdx],ymm0\n\n\
             {code}"
        );
        check(&listing).map_or_else(|error| error.to_string(), |count| format!("{count} sound"))
    }

    #[test]
    fn each_fault_is_found() {
        let (add, store) = ("vaddpd zmm0,zmm0,zmm1", "vmovupd ZMMWORD PTR [rdx],zmm0");
        let gather = "vgatherqpd zmm1{k1},QWORD PTR [rdi+zmm2*1]";
        let cases: [(&[&str], &str); 6] = [
            (&[add, store], "1 sound"),
            (&[gather, add, store], "avx512 uses vgatherqpd"),
            (&[add, "call <memcpy>", store], "avx512 makes a call"),
            (&["vaddpd ymm0,ymm0,ymm1", store], "whole zmm registers"),
            (
                &[add, store, "vmovsd QWORD PTR [rdx],xmm0"],
                "whole zmm registers",
            ),
            (&[add], "whole zmm registers"),
        ];
        for (code, expected) in cases {
            let found = verdict(&format!(
                "<{KERNELS}F64::Sum::avx512>:\n{}",
                code.join("\n")
            ));
            assert!(found.ends_with(expected), "{code:?}: {found}");
        }
        assert!(verdict("").ends_with("F64::Sum::avx512 is missing"));
        assert!(check("").unwrap_err().to_string().contains("no kernels"));
    }
}
