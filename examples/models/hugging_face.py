"""Hugging Face models for `farm tune`. They need `pip install transformers`.

farm tune examples/models/hugging_face.py:short_prompt examples/models/hugging_face.py:long_prompt
"""

import torch
import transformers

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generation(name, dtype, prompt_tokens, new_tokens=16):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).eval()

    def generate(prompt):
        lengths = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens}
        return model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, **lengths)

    return generate, (torch.randint(100, 10_000, (1, prompt_tokens)),)


def short_prompt():
    return generation(SMOLLM2, torch.bfloat16, 32)


def long_prompt():
    return generation(SMOLLM2, torch.bfloat16, 128)
