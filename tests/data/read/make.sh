#!/bin/sh
# make.sh NVCC_12_4 NVCC_13_5: remake the files in this folder from src/.
# Also needs cc, ar, objcopy, llvm-mc, llvm-ar and rustc, whose LLD does the linking.
# Device links use 12.4 because later versions of nvlink record the toolkit's path.
# shellcheck disable=SC2086 # Lists of flags and objects are split into words on purpose.
set -eu
old=$1 new=$2
out=$(cd "$(dirname "$0")" && pwd)
truth=$out/../driver-truth
lld=$(rustc --print target-libdir)/../bin/rust-lld
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
cp "$out"/src/* "$truth/probe.cu" .

# Stubs, variables and groups.
"$new" -fatbin -arch=sm_120 stub.cu -o "$out/stub.fatbin"
"$new" -fatbin -arch=sm_90 -rdc=true stub.cu -o "$out/stub.relocatable.fatbin"
"$new" -fatbin -arch=sm_90 variable.cu -o "$out/variable.fatbin"
"$new" -fatbin -arch=sm_90 -rdc=true variable.cu -o "$out/variable.relocatable.fatbin"
"$new" -fatbin -gencode=arch=compute_100,code=sm_100 -rdc=true unlinked.cu -o "$out/unlinked.fatbin"
for mode in size speed; do
    "$new" -fatbin --concat --compress-mode=$mode -Xptxas=-O2 probe.cu -o "$out/groups.$mode.fatbin" \
        -gencode='arch=compute_80,code=[compute_80,sm_80,sm_90]' \
        -gencode='arch=compute_100a,code=[compute_100a,sm_100a]' \
        -gencode=arch=compute_120,code=sm_120
done

# A whole program, then two device links: one for sm_80 and one for sm_90a.
small="-Xcompiler=-fPIC,-Os -Xfatbin=-compress-all"
"$old" -c $small -gencode=arch=compute_75,code=sm_75 probe.cu -o whole.o
for arch in 80 90a; do
    flags="$small -gencode=arch=compute_$arch,code=sm_$arch"
    for file in caller callee; do
        "$old" -dc $flags -DKERNEL=kernel_$arch -DFUNCTION=function_$arch $file.cu -o $file$arch.o
    done
    "$old" -dlink $flags caller$arch.o callee$arch.o -o link$arch.o
done
objects="whole.o caller80.o callee80.o link80.o caller90a.o link90a.o callee90a.o"
ar rcsD links.a $objects
ar rcsDT thin.a whole.o caller80.o
cc -shared -nostdlib -s -Wl,-z,noseparate-code $objects -o links.bfd.so
"$lld" -flavor gnu -shared -s $objects -o links.lld.so
"$lld" -flavor gnu -shared -s caller80.o callee80.o caller90a.o callee90a.o link80.o link90a.o \
    -o adjacent-links.so

# Other hosts.
assemble() {
    cc -E -P -x assembler-with-cpp -DREAD_ONLY="\"$2\"" -DWRITABLE="\"$3\"" host.s |
        llvm-mc -triple="$1" -filetype=obj -I "$truth/images" -o "$4"
}
assemble aarch64-linux-gnu a aw aarch64.o
"$lld" -flavor gnu -shared -s aarch64.o -o aarch64.so
assemble x86_64-pc-windows-msvc dr dw windows.obj
objcopy -O pe-bigobj-x86-64 windows.obj windows.big.obj
"$lld" -flavor link /dll /noentry /opt:noref /timestamp:0 windows.obj /out:windows.dll
llvm-ar rcD windows.lib windows.obj

chmod a-x ./*.so ./*.dll
cp ./*.a ./*.so aarch64.o ./*.obj windows.dll windows.lib "$out"
