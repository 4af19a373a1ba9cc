/* CuPy links the CUDA runtime statically, so preloading cannot replace that. Its copy registers an
 * exit handler as it loads; at that moment this finds its functions by the file's symbol table, and
 * makes each that we have jump to ours. For x86-64 only. */
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__

static void make_jump(char *from, const void *to) {
  unsigned char code[] = {0xFF, 0x25, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}; /* jmp *0(%rip) */
  memcpy(code + 6, &to, sizeof to);
  char *page = from - (uintptr_t)from % 4096;
  mprotect(page, 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
  memcpy(from, code, sizeof code);
}

static void redirect_table(const char *file, const Elf64_Shdr *table, const char *names,
                           char *base) {
  const Elf64_Sym *symbol = (const void *)(file + table->sh_offset);
  for (size_t left = table->sh_size / sizeof *symbol; left > 0; left--, symbol++) {
    const char *name = names + symbol->st_name;
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || !symbol->st_value ||
        strncmp(name, "cuda", 4) != 0)
      continue;
    Dl_info where;
    void *ours = dlsym(RTLD_DEFAULT, name);
    if (ours && dladdr(ours, &where) && strstr(where.dli_fname, "millpond-double"))
      make_jump(base + symbol->st_value, ours);
  }
}

static void redirect(const Dl_info *library) {
  int descriptor = open(library->dli_fname, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  size_t size = (size_t)lseek(descriptor, 0, SEEK_END);
  char *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (file == MAP_FAILED) return;
  const Elf64_Ehdr *header = (const void *)file;
  const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);
  for (const Elf64_Shdr *each = sections; each < sections + header->e_shnum; each++) {
    if (each->sh_type == SHT_SYMTAB)
      redirect_table(file, each, file + sections[each->sh_link].sh_offset, library->dli_fbase);
  }
  munmap(file, size);
}

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*) */
__attribute__((visibility("default"))) int __cxa_atexit(void (*handler)(void *), void *arg,
                                                        void *library);

int __cxa_atexit(void (*handler)(void *), void *arg, void *library) {
  static int (*real)(void (*)(void *), void *, void *);
  static void *last;
  if (!real) memcpy(&real, &(void *){dlsym(RTLD_NEXT, "__cxa_atexit")}, sizeof real);
  Dl_info where;
  if (library != last && dladdr(library, &where) && strstr(where.dli_fname, "/cupy"))
    redirect(&where);
  last = library;
  return real(handler, arg, library);
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*) */

#endif
