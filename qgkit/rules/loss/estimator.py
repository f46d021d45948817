"""Gradient estimates from K samples that were drawn under a rule's mask, from q = p / ∏ Zₜ.

With normalized weights w̄ₖ ∝ ∏ Zₜ,

    ∇log P(rule) ≈ Σ w̄ₖ Σₜ ∇log Zₜ + Σ (w̄ₖ - 1/K) ∇log q(yₖ) = Σ (w̄ₖ - 1/K) ∇log p(yₖ) + 1/K Σ Σₜ ∇log Zₜ.

Training uses the second form, whose coefficients are constants. The estimate is 0 for a model that always
satisfies the rule. Each token's ∇log q has a mean of 0, so a sample of negligible weight may be cut short.
"""

import numpy as np


def normalize_log_weights(log_weights: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1, or zeros if every log-weight is -inf."""
    if np.isneginf(log_weights).all():
        return np.zeros_like(log_weights)
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def compute_rule_coefficients(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's coefficients of log p and of Σ log Zₜ in the estimate of log P(rule)."""
    weights = normalize_log_weights(log_weights)
    uniform = np.full_like(weights, weights.any() / len(weights))
    return weights - uniform, uniform


def compute_reward_coefficients(log_weights: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Return each sample's coefficient of log p in the estimate of the expected reward."""
    weights = normalize_log_weights(log_weights)
    return weights * (rewards - weights @ rewards)
