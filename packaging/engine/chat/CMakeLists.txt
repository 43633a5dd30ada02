# The chat templates and parsers of llama.cpp's `common`, without the rest of it.
set(COMMON ${LLAMA_SOURCE}/common)
include(${COMMON}/parsers/sources.cmake)

# Each group compiles as one file, which takes a third of the time. Their private names must not clash.
set(jinja jinja/value.cpp jinja/caps.cpp jinja/lexer.cpp jinja/parser.cpp jinja/runtime.cpp jinja/string.cpp)
set(parsing json-schema.cpp json-schema-to-grammar.cpp peg-parser.cpp chat-peg-parser.cpp trie.cpp unicode.cpp)
set(formats chat-auto-parser-generator.cpp chat-auto-parser-helpers.cpp chat-diff-analyzer.cpp)
foreach(group jinja parsing formats)
    list(TRANSFORM ${group} PREPEND ${COMMON}/)
endforeach()
list(PREPEND formats interface.cpp helpers.cpp ${LLAMA_CHAT_PARSERS_SOURCES})

add_library(packtrain-chat SHARED ${formats} ${jinja} ${parsing} ${COMMON}/json.cpp)
foreach(group jinja parsing formats)
    set_source_files_properties(${${group}} PROPERTIES UNITY_GROUP ${group})
endforeach()
set_target_properties(packtrain-chat PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
target_include_directories(packtrain-chat PRIVATE ${COMMON} ${LLAMA_SOURCE}/vendor)
target_link_libraries(packtrain-chat PRIVATE llama)

set(GUARDS ${CMAKE_CURRENT_SOURCE_DIR}/guards.h)
if(MSVC)
    target_compile_options(packtrain-chat PRIVATE /utf-8 /bigobj /w "/FI${GUARDS}")
else()
    target_compile_options(packtrain-chat PRIVATE -O1 "-include${GUARDS}")
endif()
