"""The built-in models."""

from qgkit.api import Spec, hookimpl
from qgkit_plugins.models import options

QGKIT_API = 1

# The recurrent models' matrices are small, so casting to bf16 costs more time than it saves.
_RECURRENT_DEFAULTS = {"epochs": 8, "learning_rate": 2e-3, "precision": "fp32"}
_PRETRAINED_DEFAULTS = {"epochs": 4, "learning_rate": 1e-3}
# For models that sample cheaply, and whose greedy output can score below the constant baseline on ROUGE-L.
_MBR_DEFAULTS = {"strategy": "mbr"}


@hookimpl
def qgkit_models() -> list[Spec]:
    return [
        Spec(
            "gru",
            "A GRU encoder and decoder",
            f"{__name__}.recurrent.gru:Gru",
            options.GruOptions,
            _RECURRENT_DEFAULTS,
            _MBR_DEFAULTS,
        ),
        Spec(
            "gru-attention",
            "A GRU encoder and decoder with Bahdanau attention",
            f"{__name__}.recurrent.gru:AttentionGru",
            options.GruOptions,
            _RECURRENT_DEFAULTS,
            _MBR_DEFAULTS,
        ),
        Spec(
            "nqg",
            "The LSTM with global attention of Du, Shao and Cardie (2017)",
            f"{__name__}.recurrent.nqg:Nqg",
            options.NqgOptions,
            _RECURRENT_DEFAULTS,
            _MBR_DEFAULTS,
        ),
        Spec(
            "t5",
            "T5, fine-tuned",
            f"{__name__}.pretrained.seq2seq:PretrainedSeq2Seq",
            options.T5Options,
            # Without references, T5 collapses onto a few questions at the rate that suits its fine-tuning.
            _PRETRAINED_DEFAULTS | {"teaching_rate_factor": 0.15},
        ),
        Spec(
            "hf",
            "Any Hugging Face encoder-decoder checkpoint, fine-tuned",
            f"{__name__}.pretrained.seq2seq:PretrainedSeq2Seq",
            options.PretrainedOptions,
            _PRETRAINED_DEFAULTS | {"learning_rate": 1e-4},
        ),
        Spec(
            "causal-lm",
            "Any Hugging Face decoder-only checkpoint, fine-tuned or prompted",
            f"{__name__}.pretrained.causal_lm:CausalLm",
            options.CausalLmOptions,
            {"epochs": 2, "learning_rate": 2e-4},
        ),
        Spec(
            "bank",
            "A fine-tuned text encoder that chooses among the training questions",
            f"{__name__}.bank.model:QuestionBank",
            options.BankOptions,
            {"epochs": 4, "learning_rate": 2e-4, "batch_size": 64},
            _MBR_DEFAULTS,
        ),
        Spec(
            "constant",
            "The most frequent training questions, whatever the passage",
            f"{__name__}.baselines:ConstantBaseline",
        ),
        Spec(
            "retrieval",
            "The questions of the most similar training passages",
            f"{__name__}.baselines:RetrievalBaseline",
            options.RetrievalOptions,
        ),
    ]
