/* NVIDIA's headers include this file, which only their compiler's package has. It defines the
 * words with which they mark declarations for that compiler, and which mean nothing to gcc. */
#pragma once

#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __inline_hint__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define CUDARTAPI
#define CUDARTAPI_CDECL
