// What llama.cpp's chat code takes from the rest of `common`, which would double the time to compile.
#include "chat-tts-norm.h"
#include "common.h"
#include "log.h"
#include "sampling.h"

#include <cstdarg>

// Its log would quote conversations.
int common_log_get_verbosity_thold() { return -1; }
common_log * common_log_main() { return nullptr; }
void common_log_add(common_log *, ggml_log_level, const char *, ...) {}

// These serve llama.cpp's own sampler, and speech.
void common_sampling_add_preserved_tokens(common_params_sampling &, const llama_vocab *, const std::vector<std::string> &) {}
void common_sampling_add_grammar_triggers(common_params_sampling &, const llama_vocab *, std::vector<common_grammar_trigger>) {}
void common_chat_tts_norm_add_builtins(jinja::context &, std::shared_ptr<const common_tts_dicts>, common_tts_g2p) {}

std::string common_token_to_piece(const llama_vocab * vocab, llama_token token, bool special) {
    std::string piece(-llama_token_to_piece(vocab, token, nullptr, 0, 0, special), '\0');
    llama_token_to_piece(vocab, token, piece.data(), piece.size(), 0, special);
    return piece;
}

llama_tokens common_tokenize(const llama_vocab * vocab, const std::string & text, bool add_special, bool parse_special) {
    llama_tokens tokens(-llama_tokenize(vocab, text.data(), text.size(), nullptr, 0, add_special, parse_special));
    llama_tokenize(vocab, text.data(), text.size(), tokens.data(), tokens.size(), add_special, parse_special);
    return tokens;
}

std::string string_format(const char * format, ...) {
    va_list values, again;
    va_start(values, format);
    va_copy(again, values);
    std::string text(std::max(0, vsnprintf(nullptr, 0, format, values)), '\0');
    vsnprintf(text.data(), text.size() + 1, format, again);
    va_end(again);
    va_end(values);
    return text;
}

std::string string_join(const std::vector<std::string> & parts, const std::string & separator) {
    std::string text;
    for (size_t i = 0; i < parts.size(); i++) {
        text += (i ? separator : "") + parts[i];
    }
    return text;
}

std::vector<std::string> string_split(const std::string & text, const std::string & separator) {
    std::vector<std::string> parts;
    size_t start = 0;
    for (size_t end; !separator.empty() && (end = text.find(separator, start)) != std::string::npos;) {
        parts.push_back(text.substr(start, end - start));
        start = end + separator.size();
    }
    parts.push_back(text.substr(start));
    return parts;
}

std::string string_repeat(const std::string & text, size_t times) {
    return string_join(std::vector<std::string>(times, text), "");
}

void string_replace_all(std::string & text, const std::string & old, const std::string & replacement) {
    text = string_join(string_split(text, old), replacement);
}

std::string regex_escape(const std::string & text) {
    std::string escaped;
    for (const char each : text) {
        if (std::string_view(".^$|()*+?[]{}\\").find(each) != std::string_view::npos) {
            escaped += '\\';
        }
        escaped += each;
    }
    return escaped;
}
