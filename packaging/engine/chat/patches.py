"""The recipe's additions to llama.cpp's chat code: each line named here gets the text beside it appended."""

_STEP = "packtrain::step_guard step;"
PATCHES = {
    # The limits of guards.h.
    "common/jinja/runtime.cpp": {"value statement::execute(context & ctx) const {": _STEP},
    "common/jinja/string.h": {"    std::vector<string_part> parts;": "packtrain::size_guard appended;"},
    "common/jinja/string.cpp": {
        "string & string::append(const string & other) {": "appended.add(other.length());",
    },
    "common/jinja/value.h": {
        "mk_val(Args&&... args) {": (
            "return packtrain::guarded<value_t>("
            "new typename extract_pointee<T>::type(std::forward<Args>(args)...));"
        ),
        "    const value_kind kind;": (
            "packtrain::size_guard items; virtual size_t bytes() const { return items.bytes; }"
        ),
        "    string val_str;": "size_t bytes() const override { return val_str.length(); }",
        "        val_arr.push_back(val);": "items.add(val->bytes());",
        "        val_arr.push_back(std::move(val));": "items.add(val_arr.back()->bytes());",
        "val_arr.end(), [&](auto & val) -> bool {": _STEP,
    },
    "common/jinja/value.cpp": {
        "std::string value_to_string_repr(const value & val) {": _STEP,
        '        return (indent >= 0) ? "\\n" : "";\n    };': (
            "packtrain::check_size(size_t(oss.tellp()) + size_t(std::max(indent, 0)) * 1024);"
        ),
        "::mark_used(const value & val, bool deep, int depth) {": "packtrain::check_time();",
        "std::string new_res;": "packtrain::check_size(str.size() * new_str.size());",
        "str.replace(pos, old_str.length(), new_str);": "packtrain::check_size(str.size());",
        "if (is_val<value_int>(val_width)) {": "packtrain::check_size(val_width->as_int());",
        "indented += line;": "packtrain::check_size(indented.size());",
        "result += val_arr->as_string().str();": "packtrain::check_size(result.size());",
        "for (const auto & s : seen) {": "packtrain::check_time();",
    },
    "common/peg-parser.cpp": {
        "::add_parser(common_peg_parser_variant parser) {": "packtrain::rules.add(0);",
        "seq->children.begin(), seq->children.end());": "packtrain::rules.add(8 * flattened.size());",
        "choice->children.begin(), choice->children.end());": "packtrain::rules.add(8 * flattened.size());",
        "    // Execute parser": "packtrain::step_guard step(packtrain::MOST_PARSE_DEPTH);",
    },
    "common/chat.cpp": {
        # Its own `throw e` loses the message.
        'or using another chat template\\n", __func__);': "throw;",
        # A null stands for a variable that is not there, which leaves reasoning to the template's default.
        "    // bos/eos come from the model, not from the user": (
            'if (inp["enable_thinking"].is_null()) '
            'ctx.set_val("enable_thinking", jinja::mk_val<jinja::value_undefined>());'
        ),
    },
    # llguidance holds replies to their format. It needs each schema as it was given, and no GBNF.
    "common/json-schema.h": {"    virtual ~common_chat_schema() = default;": "std::string source;"},
    "common/json-schema.cpp": {
        "        depth_guard guard(depth_);": """
            packtrain::check_time();
            auto node = build_node_impl(schema, path);
            node->source = schema.dump();
            return node;""",
    },
    "common/json-schema-to-grammar.cpp": {
        "> & cb, const common_grammar_options & options) {": "return {};",
    },
}
