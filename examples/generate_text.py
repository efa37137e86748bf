"""Continues a text with a small pretrained model, on tegula's operators. It needs `torch` and `transformers`.

python examples/generate_text.py "Compilers are"
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tegula import ops

MODEL = "distilbert/distilgpt2"

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL).to(device)
prompt = tokenizer(" ".join(sys.argv[1:]) or "The best way to learn a language is", return_tensors="pt").to(device)
options = {"max_new_tokens": 20, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}

with ops.use() as log:
    ours = model.generate(**prompt, **options)

print(tokenizer.decode(ours[0]))
print(f"{log.handled.total()} calls ran on tegula's kernels; left to PyTorch: {dict(log.fallbacks) or 'none'}")
print("PyTorch alone gives the same text:", torch.equal(ours, model.generate(**prompt, **options)))
