"""Chat templates against transformers."""

import itertools
import json
import unittest

from support import Test, require

require("transformers", "jinja2")
from transformers.utils.chat_template_utils import render_jinja_template  # noqa: E402

# Between them, these two use all that the templates of Qwen3, SmolLM2 and Llama 3 do.
THINKING = r"""
{%- set state = namespace(question=-1, seen=false) %}
{%- for turn in messages[::-1] %}
    {%- if not state.seen and turn.role == "user" and turn.content is string
           and not(turn.content.startswith('<result>') and turn.content.endswith('</result>')) %}
        {%- set state.seen = true %}
        {%- set state.question = (messages|length - 1) - loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- if tools %}{{ tools | tojson(indent=2) }}{% endif %}
{%- for turn in messages %}
    {%- set said = turn.content %}
    {%- if turn.thought is defined and turn.thought is not none %}
        {{- turn.thought }}
    {%- elif turn.role == 'assistant' and '</think>' in said %}
        {%- if loop.index0 > state.question or (loop.last and not loop.first) %}
            {{- '(' + said.split('</think>')[0].rstrip('\n').split('<think>')[-1].strip('\n') + ')' }}
        {%- endif %}
        {%- set said = said.split('</think>')[-1].lstrip('\n') %}
    {%- endif %}
    {{- '[' + turn.role + "]\n" + said + '\n' if messages[loop.index0 - 1].role != "tool" }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '[assistant]\n' }}
    {%- if enable_thinking is defined and enable_thinking is false %}
        {{- '<think>\n\n</think>\n\n' }}
    {%- endif %}
{%- endif %}
"""
HEADED = """{{- bos_token }}
{%- if not day is defined %}
    {%- set day = strftime_now("%Y") if strftime_now is defined else "never" %}
{%- endif %}

{#- The system message moves to the front. #}
{%- if messages[0]['role'] == 'system' %}
    {%- set preface = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{{- "Year " + day + ": " ~ preface + eos_token -}}

{% for turn in messages %}
  {% if not (turn.role == 'tool' or 'calls' in turn) and not tools is not none %}
    {{ '<' + turn['role'] + '>\n\n'+ turn['content'] | trim + eos_token }}
  {% elif turn.content is mapping or turn.content is iterable %}{{ raise_exception("no tools") }}{% endif %}
{% endfor %}
"""
SNIPPETS = r"""
{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 2 }} {{ 7 % -2 }} {{ 1 - 2 - 3 }} {{ 1 ~ 2 * 3 ~ none ~ true ~ absent }}
{{ 0 or 'a' }} {{ 'a' and 0 }} {{ not 1 == 2 }} {{ 1 == true }} {{ [1, 'a'] == [1, 'a'] }} {{ 2 <= 1 }} {{ 1 != '1' }}
{{ 'héllo'[1] }} {{ 'héllo'[1:-1] }} {{ 'héllo'[::-2] }} {{ 'héllo'[9:] }} {{ 'héllo'[-9:2] }} {{ 'héllo' | length }}
{{ [1, 2, 3, 4][3:0:-1] | join(',') }} {{ [1][5] is defined }} {{ ([1] + [2]) | last }} {{ 'ab' | list | first }}
{{ 'a,b,,c'.split(',') | join('|') }} {{ 'a,b,c'.split(',', 1)[1] }} {{ 'aaa'.replace('a', 'bb', 2) }}
{{ 'xéaéx'.strip('éx') }}|{{ '\u3000 a\x1c' | trim }}|{{ 5 | trim }}|{{ 'a' "b" '\'\\\t' }}|{{ '}}' }}{{ '%}' }}
{{ {'a': {'b': 1}}.a['b'] }} {{ {'a': 1}.get('b') }} {{ {'a': 1}.get('b', 2) }} {{ 'a' not in {'a': 1} }}
{{ 'b' in ('a', 'b') }} {{ absent | default('d') }} {{ '' | default('d', true) }} {{ absent | length }} {{ none.a }}
{{ 1 is number }} {{ true is boolean }} {{ 1 is true }} {{ absent is undefined }} {{ none is sequence }}
{% for i in range(9, 0, -2) if i != 5 %}{{ loop.index }}/{{ loop.length }}:{{ i }}:{{ loop.previtem }} {% endfor %}
{% for i in range(6) %}{% if i == 1 %}{% continue %}{% elif i == 4 %}{% break %}{% endif %}{{ i }}{% endfor %}
{% for a, b in [[1, 2], [3, 4]] %}{{ a + b }}{% endfor %}{% for a in absent %}x{% else %}empty{% endfor %}
{% set x = 1 %}{% for i in range(3) %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}
{% for a in 'ab' %}{% for b in 'cd' %}{{ loop.revindex }}{% endfor %}{{ loop.revindex0 }}{% endfor %}
{% for a in 'a' %}{{ loop.depth }}{{ loop.depth0 }}{% endfor %} {{ range is defined }} {{ namespace is defined }}
{% macro f(a, b=a ~ '!') %}{{ a ~ b ~ g }}{% endmacro %}{% set g = 1 %}{{ f('x') ~ f(b=2, a=3) | length }}
{% macro f() %}{{ i }}.{% endmacro %}{% for i in [1] %}{{ f() }}{% endfor %}
{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% set y = 1 %}{% endmacro %}{{ f(3) }}{{ y }}
{% set x %} a{{ 1 }} {% set y = 1 %}{% endset %}{{ x | trim }}{{ y }}
{{ [1, 'a', none, (true,), {'k': "it's"}, '\n\x7f'] }}
{{ {'b': [1, 2.50, {}], 'a': 'é"\n\U0001f638<', 'c': none} | tojson }}
{{ {'b': [1, []], 'a': true} | tojson(indent=2, sort_keys=true) }}
{{ ['é\U0001f638', 1.0e-7, 1.0e16] | tojson(ensure_ascii=true, separators=(',', ':')) }} {{ 1 / 4 }} {{ 2 * 1.5 }}
{{ '-' * 3 }}
{% for k,v in {'b': 1,'A': 2,'c': 0} | dictsort %}{{ k }}{% endfor %}{% for k in {'b': 1,'a': 2} %}{{ k }}{% endfor %}
{{ {'b': 1}.items() | list }} {{ {'b': 1} | items | list }} {{ {'b': 1}.keys() | join }} {{ dict(a=1).values() | sum }}
{{ [{'a': 1}, {'a': 2}, {}] | selectattr('a', 'equalto', 2) | map(attribute='a') | list }} {{ [0, 1] | reject | list }}
{{ ['b', 'A', 'a'] | unique | sort(reverse=true) | map('upper') | list }} {{ [3, 1] | min }}
{{ [1, 2] | reverse | list }}
{{ 'éß b-c' | upper }} {{ 'É B' | lower }} {{ 'aB c'.capitalize() }} {{ 'aB c-d' | title }} {{ ' a\tb '.split() }}
{{ 'a' < 'b' }}
{{ 'a\n\nb' | indent(2, first=true) }} {{ '12' | int + 1.9 | int }} {{ 'x' | int(7) }} {{ '1.5' | float }}
{{ -2 | abs }}
{{ 6 is divisibleby 3 }} {{ 1 is odd and 1 is in [1] }} {{ 1.0 is integer }} {{ 'ab'.startswith(('x', 'a')) }}
{{ '-'.join(['a', 'b']) }}
{% generation %}{{ 'a' if false else 'b' if true else 'c' }}{% endgeneration %}
""".strip().split("\n")
CONVERSATIONS = [
    [("user", "Hello")],
    [("system", " Be brief.\n"), ("user", "\u3000héllo {{ 1 }} <|im_end|>\n")],
    [("user", "a"), ("assistant", "<think>\nhm\n</think>\n\nb"), ("user", "")],
    [("user", "a"), ("assistant", "<think>\nhm\n</think>\n\nb"), ("user", "<result>1</result>")],
]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def white_space_cases() -> list[str]:
    signs, gaps = ["", "-", "+"], ["", " \t", "\n  ", "a \r\n\n "]
    return [
        f"{before}{{{tag}{left} set a = 1 {right}{tag}}}{after}{{% if a %}} {{{{{left} a -}}}} \n{{% endif %}}{after}\n"
        for tag, left, right, before, after in itertools.product("%#", signs, signs, gaps, gaps)
    ]


class Templates(Test):
    def render(self, templates: list[str], chats: list[dict]) -> list[dict]:
        jobs = []
        for i, template in enumerate(templates):
            folder = self.scratch / str(i)
            folder.mkdir(exist_ok=True)
            (folder / "chat_template.jinja").write_bytes(template.encode())
            (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS))
            jobs += [chat | {"folder": str(folder)} for chat in chats]
        return self.probe({"chats": jobs})

    def assert_as_transformers(self, templates: list[str], conversations: list, thinking: list) -> None:
        chats = [
            {"messages": [{"role": role, "content": content} for role, content in conversation], "thinks": thinks}
            for conversation, thinks in itertools.product(conversations, thinking)
        ]
        for (template, chat), ours in zip(
            itertools.product(templates, chats), self.render(templates, chats), strict=True
        ):
            variables = TOKENS | ({} if chat["thinks"] is None else {"enable_thinking": chat["thinks"]})
            texts, _ = render_jinja_template(
                [chat["messages"]], chat_template=template, add_generation_prompt=True, **variables
            )
            with self.subTest(template[:200]):
                self.assertEqual(ours, {"text": texts[0]})

    def test_whole_templates(self) -> None:
        self.assert_as_transformers([THINKING, HEADED], CONVERSATIONS, [None, True, False])

    def test_expressions_statements_and_white_space(self) -> None:
        self.assert_as_transformers(SNIPPETS + white_space_cases(), CONVERSATIONS[:1], [None])

    def test_what_is_unknown_or_too_much_is_refused_with_its_line(self) -> None:
        def repeated(start: str, step: str, times: int) -> str:
            statements = [f"set n = namespace(a={start})", f"for i in range({times})", f"set n.a = {step}", "endfor"]
            return "".join(f"{{% {statement} %}}" for statement in statements) + "{{ n.a == n.a }}"

        causes = {
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "too deeply",
            "{% macro f() %}{% endmacro %}{{ f(1) }}": "no such argument",
            "{% include 'other' %}": "include",
            "{{ 'a' | wordwrap }}": "wordwrap",
            "{{ 'a' | trim(width=1) }}": "width",
            "{{ 1 < 2 < 3 }}": "expected }}",
            "{{ absent | tojson }}": "undefined",
            "{{ 'a' * 99999999999 }}": "too many steps",
            "{{ 'a' + 1 }}": "not an integer",
            "{{ absent.a }}": "undefined",
            "{{ 1 // 0 }}": "zero",
            "{{ 9223372036854775807 + 1 }}": "overflows",
            "{% if true %}": "endif",
            "{% break %}": "break",
            "{{ raise_exception('roles must alternate') }}": "roles must alternate",
            "{{ " + "(" * 9999: "deeper",
            "{% if 1 %}" * 9999: "deeper",
            "{{ 1" + "+1" * 9999 + " }}": "chains",
            "{{ range(99999999999) }}": "too many steps",
            repeated("'a'", "n.a + n.a", 99): "too much text",
            repeated("[]", "[n.a, n.a]", 30): "too many steps",
            repeated("[]", "[n.a]", 99): "deeper",
            repeated("1", "n", 1): "namespace",
        }
        results = self.render(["\n" + template for template in causes], [{"messages": []}])
        for cause, result in zip(causes.values(), results, strict=True):
            self.assertRegex(result.get("error", ""), f"chat_template.jinja: line 2: .*{cause}")

    def test_a_named_template_and_tokens_in_their_older_forms(self) -> None:
        named = [{"name": "tools", "template": "no"}, {"name": "default", "template": "{{ bos_token ~ eos_token }}"}]
        config = {"chat_template": named, "bos_token": {"content": "<s>"}}
        (self.scratch / "tokenizer_config.json").write_text(json.dumps(config))
        (self.scratch / "special_tokens_map.json").write_text('{"eos_token": "</s>"}')
        self.assertEqual(self.probe({"chats": [{"folder": str(self.scratch)}]}), [{"text": "<s></s>"}])


if __name__ == "__main__":
    unittest.main()
