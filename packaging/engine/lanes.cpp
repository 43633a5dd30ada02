// Lets several contexts use one memory. The recipe has llama-context call the first two functions.
#include "llama.h"

static thread_local llama_memory_t lent_memory = nullptr;
static thread_local bool is_last_ubatch = false;

llama_memory_t packtrain_lent_memory() {
    return lent_memory;
}

void packtrain_note_ubatch(bool is_last) {
    is_last_ubatch = is_last;
}

extern "C" {

// A context with no memory of its own. It must be freed before `owner`.
LLAMA_API llama_context * packtrain_context_beside(llama_context * owner, const llama_context_params * params) {
    lent_memory = llama_get_memory(owner);
    llama_context * context = llama_init_from_model(const_cast<llama_model *>(llama_get_model(owner)), *params);
    lent_memory = nullptr;
    return context;
}

// Whether the batch that this thread decodes has come to the last of the parts that the engine cut it into.
LLAMA_API bool packtrain_is_last_ubatch() {
    return is_last_ubatch;
}

}
