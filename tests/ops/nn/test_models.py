"""Models from `transformers`, with random weights, wholly on our kernels."""

import copy
import logging
from collections import Counter

import pytest
import torch

from tegula import ops
from tegula.ops import calls
from tests.ops.census import Census

transformers = pytest.importorskip("transformers")
SMALL = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def text(padded=False):
    ids, mask = torch.randint(100, (2, 20)), torch.ones(2, 20, dtype=torch.int64)
    mask[1, 15:] = not padded
    return {"input_ids": ids, "attention_mask": mask, "labels": ids}


def gpt2():
    config = transformers.GPT2Config(**SMALL, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config), text()


def bert():
    config = transformers.BertConfig(
        **SMALL, intermediate_size=64, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    return transformers.BertForMaskedLM(config), text(padded=True)


def llama():
    config = transformers.LlamaConfig(**SMALL, intermediate_size=64, num_key_value_heads=1)
    return transformers.LlamaForCausalLM(config), text()


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5)
    inputs = {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([1, 4])}
    return transformers.ResNetForImageClassification(config), inputs


def infer_and_train(model, inputs):
    with torch.no_grad():
        logits = model.eval()(**inputs).logits
    loss = model.train()(**inputs).loss
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False).step()
    return logits, loss, [parameter.grad for parameter in model.parameters()], model.state_dict()


@pytest.mark.parametrize("make", [gpt2, bert, llama, resnet])
def test_inference_and_a_training_step(device, make, caplog):
    caplog.set_level(logging.DEBUG, "tegula.ops")
    torch.manual_seed(0)
    model, inputs = make()
    model, inputs = model.to(device), {name: value.to(device) for name, value in inputs.items()}
    twin = copy.deepcopy(model)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = infer_and_train(twin, inputs)
        with ops.use() as log, Census() as census:
            found = infer_and_train(model, inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5)
    transfers = Counter(each.args[0] for each in caplog.records if calls.ON_ONE_DEVICE in each.message)
    assert not log.fallbacks
    assert not census.computing - log.handled - transfers


def test_generation_with_a_cache(device):
    torch.manual_seed(0)
    model, prompt = llama()[0].to(device).eval(), torch.tensor([[5, 17, 3]], device=device)
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, **options)
    with ops.use():
        found = model.generate(prompt, **options)
    torch.testing.assert_close(found.logits, expected.logits)
