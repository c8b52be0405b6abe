// Counts the bytes that TVM's runtime allocates on a CUDA device in this process.
//
// CUDA reports only the free memory of the whole GPU, which on a Jetson is the whole board's, and
// NVML lists no process there. So the runtime's calls to cudaMalloc and cudaFree are redirected.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "probe.h"

typedef struct Allocation {
  void* address;
  size_t size;
  struct Allocation* next;
} Allocation;

static Allocation* allocations;
static size_t in_use, peak;
static int (*real_malloc)(void** address, size_t size);
static int (*real_free)(void* address);

static int counting_malloc(void** address, size_t size) {
  int error = real_malloc(address, size);
  if (error) return error;
  Allocation* added = malloc(sizeof *added);
  if (!added) abort();
  *added = (Allocation){*address, size, allocations};
  allocations = added;
  in_use += size;
  if (in_use > peak) peak = in_use;
  return 0;
}

static int counting_free(void* address) {
  Allocation** link = &allocations;
  while (*link && (*link)->address != address) link = &(*link)->next;
  Allocation* found = *link;
  if (found) {
    in_use -= found->size;
    *link = found->next;
    free(found);
  }
  return real_free(address);
}

// Whether the runtime's cudaMalloc was redirected. It cannot be if CUDA is linked statically.
static int is_counting;

// `slot` is the entry of the global offset table through which a library calls a function.
static int redirect(void** slot, void* function) {
  uintptr_t page_size = sysconf(_SC_PAGESIZE);
  if (mprotect((void*)((uintptr_t)slot & -page_size), page_size, PROT_READ | PROT_WRITE)) return 0;
  *slot = function;
  return 1;
}

// glibc relocates the addresses in a dynamic section, and other C libraries do not.
static void* dynamic_entry(const struct dl_phdr_info* library, const ElfW(Dyn)* entries, int tag) {
  while (entries->d_tag != DT_NULL && entries->d_tag != tag) ++entries;
  ElfW(Addr) address = entries->d_un.d_ptr;
  if (entries->d_tag == DT_NULL || tag == DT_PLTRELSZ) return (void*)address;
  return (void*)(address < library->dlpi_addr ? library->dlpi_addr + address : address);
}

static int redirect_in(struct dl_phdr_info* library, size_t size, void* unused) {
  if (!strstr(library->dlpi_name, "libtvm")) return 0;
  const ElfW(Phdr)* segment = library->dlpi_phdr;
  while (segment->p_type != PT_DYNAMIC) ++segment;
  const ElfW(Dyn)* entries = (void*)(library->dlpi_addr + segment->p_vaddr);
  const ElfW(Sym)* symbols = dynamic_entry(library, entries, DT_SYMTAB);
  const char* names = dynamic_entry(library, entries, DT_STRTAB);
  const Elf64_Rela* calls = dynamic_entry(library, entries, DT_JMPREL);
  size_t count = calls ? (size_t)dynamic_entry(library, entries, DT_PLTRELSZ) / sizeof *calls : 0;
  for (const Elf64_Rela* call = calls; call < calls + count; ++call) {
    const char* name = names + symbols[ELF64_R_SYM(call->r_info)].st_name;
    void** slot = (void**)(library->dlpi_addr + call->r_offset);
    if (strcmp(name, "cudaMalloc") == 0) is_counting |= redirect(slot, counting_malloc);
    if (strcmp(name, "cudaFree") == 0) redirect(slot, counting_free);
  }
  return 0;
}

static int find_cuda_runtime(struct dl_phdr_info* library, size_t size, void* name) {
  *(const char**)name = library->dlpi_name;
  return strstr(library->dlpi_name, "libcudart.so") != NULL;
}

static void start_counting(void) {
  const char* name;
  void* runtime = dl_iterate_phdr(find_cuda_runtime, &name) ? dlopen(name, RTLD_LAZY) : NULL;
  if (!runtime || sizeof(void*) != 8) return;
  real_malloc = dlsym(runtime, "cudaMalloc");
  real_free = dlsym(runtime, "cudaFree");
  // TVM calls into this library from now on, so it must never be unloaded.
  Dl_info self;
  if (!dladdr(start_counting, &self) || !dlopen(self.dli_fname, RTLD_LAZY | RTLD_NODELETE)) return;
  dl_iterate_phdr(redirect_in, NULL);
}

// Gives the bytes in use and their peak, both since the first call, or nothing if they are unknown.
EXPORTED(gpu_memory) {
  if (!is_counting) start_counting();
  if (is_counting) append("%zu %zu", in_use, peak);
  return give_text(result);
}
