// llama.cpp's chat templates and reply parsers, as C functions. engine/native/chat.py describes their JSON.
// Each result is JSON that lasts until the thread's next call: {"error": text} if anything was thrown.

// The source, since the header does not say what common_chat_templates holds.
#include "chat.cpp"

#ifdef _WIN32
#    define EXPORTED __declspec(dllexport)
#else
#    define EXPORTED __attribute__((visibility("default")))
#endif

namespace {

struct reply_parser {
    common_chat_format format;
    common_peg_arena rules;
};

const char * answered(double seconds, const std::function<json()> & work) {
    static thread_local std::string answer;
    packtrain::deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(int64_t(seconds * 1000));
    packtrain::rules = {};
    try {
        answer = work().dump_safe();
    } catch (const std::exception & error) {
        answer = json{{"error", error.what()}}.dump_safe();
    } catch (...) {
        return R"({"error": "an unknown fault"})";
    }
    return answer.c_str();
}

json node_json(const char * kind, const std::vector<common_peg_parser_id> & parts = {}, const std::string & text = "",
               int least = 0, int most = 0) {
    json ids = json::array();
    for (const auto id : parts) {
        ids.push_back(id);
    }
    return json{{"kind", kind}, {"parts", ids}, {"text", text}, {"least", least}, {"most", most}};
}

struct node_writer {
    const common_peg_arena & rules;

    json operator()(const common_peg_epsilon_parser &) { return node_json("sequence"); }
    json operator()(const common_peg_start_parser &) { return node_json("sequence"); }
    json operator()(const common_peg_end_parser &) { return node_json("sequence"); }
    json operator()(const common_peg_literal_parser & p) { return node_json("literal", {}, p.literal); }
    json operator()(const common_peg_token_parser & p) { return node_json("token", {}, p.piece); }
    json operator()(const common_peg_token_not_parser &) { return node_json("any"); }
    json operator()(const common_peg_any_parser &) { return node_json("any"); }
    json operator()(const common_peg_space_parser &) { return node_json("space"); }
    json operator()(const common_peg_sequence_parser & p) { return node_json("sequence", p.children); }
    json operator()(const common_peg_choice_parser & p) { return node_json("choice", p.children); }
    json operator()(const common_peg_and_parser & p) { return node_json("before", {p.child}); }
    json operator()(const common_peg_not_parser & p) { return node_json("not_before", {p.child}); }
    json operator()(const common_peg_string_parser & p) { return node_json("quoted", {}, std::string(1, p.delimiter)); }
    json operator()(const common_peg_rule_parser & p) { return node_json("rule", {p.child}, p.name); }
    json operator()(const common_peg_ref_parser & p) { return node_json("sequence", {rules.get_rule(p.name)}); }
    json operator()(const common_peg_atomic_parser & p) { return node_json("sequence", {p.child}); }
    json operator()(const common_peg_tag_parser & p) { return node_json("tag", {p.child}, p.tag); }
    json operator()(const common_peg_gbnf_parser & p) { return node_json("written_as", {p.child}, p.grammar); }

    json operator()(const common_peg_schema_parser & p) {
        if (!p.node || (p.raw && p.node->may_be_string())) {
            return node_json("sequence", {p.child});
        }
        json node = node_json("schema", {}, p.node->source);
        if (p.node->source.find("\"$ref\"") != std::string::npos) {
            node["document"] = p.doc->root->source;
        }
        return node;
    }

    json operator()(const common_peg_repetition_parser & p) {
        return node_json("repeat", {p.child}, "", p.min_count, p.max_count);
    }

    json operator()(const common_peg_chars_parser & p) {
        return node_json("characters", {}, p.pattern, p.min_count, p.max_count);
    }

    json operator()(const common_peg_until_parser & p) {
        std::vector<common_peg_parser_id> ends;
        json rests = json::array();
        for (const auto & branch : p.branches) {
            ends.push_back(branch.delimiter);
            rests.push_back(branch.rest == COMMON_PEG_INVALID_PARSER_ID ? json() : json(branch.rest));
        }
        json node = node_json(p.include ? "through" : "until", ends, "", !p.optional);
        if (p.include) {
            node["content"] = p.content;
            node["rests"] = rests;
        }
        return node;
    }
};

common_chat_templates_inputs inputs_of(const json & request) {
    common_chat_templates_inputs inputs;
    inputs.messages = common_chat_msgs_parse_oaicompat(request.at("messages"));
    inputs.tools = common_chat_tools_parse_oaicompat(request.at("tools"));
    inputs.tool_choice = common_chat_tool_choice_parse_oaicompat(request.at("tool_choice").get<std::string>());
    inputs.parallel_tool_calls = request.at("parallel").get<bool>();
    inputs.json_schema = request.at("schema").get<std::string>();
    inputs.enable_thinking = request.at("thinking").get<bool>();
    inputs.continue_final_message = common_chat_continuation_parse(request.at("goes_on"));
    inputs.reasoning_format = COMMON_REASONING_FORMAT_DEEPSEEK;
    for (const auto & [name, value] : request.at("variables").items()) {
        inputs.chat_template_kwargs[name] = value.dump();
    }
    return inputs;
}

std::unique_ptr<common_chat_peg_mapper> mapper_for(common_chat_format format, common_chat_msg & message) {
    switch (format) {
        case COMMON_CHAT_FORMAT_PEG_GEMMA4:     return std::make_unique<common_chat_peg_gemma4_mapper>(message);
        case COMMON_CHAT_FORMAT_PEG_MINIMAX_M3: return std::make_unique<common_chat_peg_minimax_m3_mapper>(message);
        default:                                return std::make_unique<common_chat_peg_mapper>(message);
    }
}

}

extern "C" {

// An empty source is the model's own. The model may be null otherwise.
EXPORTED const char * packtrain_chat_open(const llama_model * model, const char * source, double seconds,
                                          common_chat_templates ** opened) {
    return answered(seconds, [&] {
        auto templates = common_chat_templates_init(model, source);
        json texts = json::array(), ids = json::array();
        for (const auto & [text, id] : templates->specials.ids) {
            texts.push_back(text);
            ids.push_back(id);
        }
        json result = common_chat_templates_get_caps(templates.get());
        result["source"] = templates->template_default->source();
        result["special_texts"] = texts;
        result["special_ids"] = ids;
        *opened = templates.release();
        return result;
    });
}

// Has replies parsed with another template's marks for reasoning, or for calls.
EXPORTED void packtrain_chat_borrow(common_chat_templates * templates, const common_chat_templates * lender,
                                    bool reasoning, bool calls) {
    auto & ours = templates->template_default->analysis;
    const auto & theirs = lender->template_default->analysis;
    if (ours && theirs && reasoning) {
        ours->reasoning = theirs->reasoning;
    }
    if (ours && theirs && calls) {
        ours->content = theirs->content;
        ours->tools = theirs->tools;
        ours->jinja_caps.supports_tool_calls = true;
    }
}

EXPORTED void packtrain_chat_close(common_chat_templates * templates) {
    delete templates;
}

EXPORTED const char * packtrain_chat_apply(const common_chat_templates * templates, const char * request, double seconds,
                                           reply_parser ** parser) {
    return answered(seconds, [&] {
        auto applied = common_chat_templates_apply(templates, inputs_of(json::parse(request)));
        json delimiters = json::array();
        for (const auto & each : applied.message_delimiters.delimiters) {
            delimiters.push_back(json::array({common_chat_role_to_string(each.role), each.delimiter}));
        }
        json result{
            {"prompt", applied.prompt.str()},
            {"opening", applied.generation_prompt},
            {"thinks", applied.supports_thinking},
            {"stops", applied.additional_stops},
            {"delimiters", delimiters},
        };
        *parser = new reply_parser{applied.format, std::move(applied.parser)};
        return result;
    });
}

EXPORTED const char * packtrain_parser_rules(const reply_parser * parser) {
    return answered(0, [&] {
        json nodes = json::array();
        for (size_t id = 0; id < parser->rules.size(); id++) {
            nodes.push_back(std::visit(node_writer{parser->rules}, parser->rules.get(id)));
        }
        json result{{"root", parser->rules.root()}};
        result["nodes"] = std::move(nodes);
        return result;
    });
}

// `tokens` has an item for each byte of the text.
EXPORTED const char * packtrain_parser_parse(const reply_parser * parser, const char * text, const llama_token * tokens,
                                             size_t size, bool is_whole, double seconds) {
    return answered(seconds, [&] {
        const auto flags = COMMON_PEG_PARSE_FLAG_LENIENT | (is_whole ? COMMON_PEG_PARSE_FLAG_COMPLETE : COMMON_PEG_PARSE_FLAG_NONE);
        common_peg_parse_context context(std::string(text, size), llama_tokens(tokens, tokens + size), flags);
        const auto parsed = parser->rules.parse(context);
        common_chat_msg message;
        mapper_for(parser->format, message)->from_ast(context.ast, parsed);
        json calls = json::array();
        for (const auto & call : message.tool_calls) {
            calls.push_back(json::array({call.name, call.arguments, call.id}));
        }
        json texts = json::array();
        const common_peg_ast_node * last = nullptr;
        context.ast.visit(parsed, [&](const common_peg_ast_node & node) {
            last = node.end > node.start ? &node : last;
            if (node.tag == common_chat_peg_builder::REASONING || node.tag == common_chat_peg_builder::CONTENT) {
                texts.push_back(json::array({node.tag, node.start, node.end}));
            }
        });
        return json::array({
            common_peg_parse_result_type_name(parsed.type), parsed.end, message.reasoning_content, message.content,
            calls, texts, last ? last->start : 0, last ? last->end : 0, context.ast.size(),
        });
    });
}

EXPORTED void packtrain_parser_close(reply_parser * parser) {
    delete parser;
}

}
