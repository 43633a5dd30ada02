// Turns what would end or stall the process into exceptions. Every file of the chat library begins with this.
#pragma once

#include "ggml.h"

#include <chrono>
#include <memory>
#include <stdexcept>
#include <vector>

#undef GGML_ABORT
#define GGML_ABORT(...) throw std::logic_error("a check in llama.cpp failed")

// Templates and schemas come from strangers. The recipe's patches have llama.cpp count its work with these.
namespace packtrain {

constexpr size_t MOST_BYTES = 128 << 20;
constexpr size_t BYTES_AN_ITEM = 128;
constexpr int MOST_DEPTH = 400;
constexpr int MOST_PARSE_DEPTH = 1500;

inline thread_local std::chrono::steady_clock::time_point deadline;
inline thread_local unsigned steps = 0;
inline thread_local int depth = 0;

inline void check_time() {
    if (++steps % 16 == 0 && std::chrono::steady_clock::now() > deadline) {
        steps--;
        throw std::runtime_error("it takes too long");
    }
}

inline void check_size(size_t bytes) {
    check_time();
    if (bytes > MOST_BYTES) {
        throw std::runtime_error("it takes too much memory");
    }
}

// The size of one text or list, as it grows.
struct size_guard {
    size_t bytes = 0;

    void add(size_t more) { check_size(bytes += more + BYTES_AN_ITEM); }
};

// The rules that a call has made for parsers.
inline thread_local size_guard rules;

// One statement, expression or rule, while it runs.
struct step_guard {
    explicit step_guard(int most = MOST_DEPTH) {
        check_time();
        if (depth >= most) {
            throw std::runtime_error("it is nested too deeply");
        }
        depth++;
    }

    ~step_guard() { depth--; }
};

// Frees values one after another, since freeing each inside its owner could overflow the stack.
template <typename T> void free_in_turn(T * value) {
    static thread_local std::vector<T *> * waiting = nullptr;
    if (waiting) {
        return waiting->push_back(value);
    }
    std::vector<T *> others;
    waiting = &others;
    delete value;
    while (!others.empty()) {
        value = others.back();
        others.pop_back();
        delete value;
    }
    waiting = nullptr;
}

template <typename Base, typename T> std::shared_ptr<T> guarded(T * value) {
    std::shared_ptr<T> owner(value, free_in_turn<Base>);
    check_size(value->bytes());
    return owner;
}

}
