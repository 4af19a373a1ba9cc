#include "base/plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"

static const char *path; /* of the plugin; NULL if this code cannot be unloaded */

/* Its destructor is dlclose() itself, since no code of the plugin's could return from that call. */
static pthread_key_t last_act;
static bool has_last_act;

static bool can_be_unloaded(const struct link_map *object) {
  for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag == DT_FLAGS_1 && (entry->d_un.d_val & DF_1_NODELETE)) return false;
  }
  return *object->l_name != '\0';
}

POND_AT_LOAD static void find_plugin(void) {
  Dl_info info;
  void *object;
  if (!dladdr1((const void *)&path, &info, &object, RTLD_DL_LINKMAP) || !can_be_unloaded(object))
    return;
  path = ((struct link_map *)object)->l_name;
  has_last_act = pthread_key_create(&last_act, (void (*)(void *))(void (*)(void))dlclose) == 0;
}

POND_AT_UNLOAD static void return_key(void) {
  if (has_last_act) pthread_key_delete(last_act);
}

bool pond_plugin_can_be_unloaded(void) { return path != NULL; }

void pond_plugin_keep(void) {
  static atomic_bool kept;
  if (path && !atomic_exchange(&kept, true)) pond_plugin_hold();
}

void *pond_plugin_hold(void) { return path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL; }

void pond_plugin_let_go(void *hold) {
  if (hold) dlclose(hold);
}

/* If this fails the hold is kept, and the plugin stays loaded. */
void pond_plugin_let_go_at_thread_end(void *hold) {
  if (!hold || !has_last_act) return;
  pond_plugin_let_go(pthread_getspecific(last_act)); /* one is enough */
  pthread_setspecific(last_act, hold);
}
