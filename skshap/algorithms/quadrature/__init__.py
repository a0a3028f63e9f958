"""Path-dependent values by quadrature: one traversal of each tree, down and up, at a few points t.

Let each player be known with probability t. At a split whose first child has the cover fraction z, and whose player
has the incoming zero fraction z0:

    s      = (the row satisfies that player's earlier conditions) * (the row goes first - z)    routing residual
    p(t)   = z + s * a(t)                  a(t) = t / (z0 (1 - t) + t)                          probability coefficient
    down:    D_first = D * p, D_second = D * (1 - p); at the root, D is the quadrature weight
    up:      U = U_second + p * (U_first - U_second); at a leaf, U is its value
    value += s * (r + sum over t of D * (U_first - U_second) * b(t))
                                           b(t) = z0 / (z0 (1 - t) + t)^2                       derivative coefficient

The *Radau term* r is the summand at t = 0. It is zero under a Gauss-Legendre rule, and after a tree's first pass.

Only s depends on the row. For interactions, each term of that sum is also multiplied by the logarithmic derivative of
each other player on the path: -1 / (1 - t) if the row fails that player's conditions, and otherwise
(1 - m) / (m (1 - t) + t), where m is that player's zero fraction.
"""

from skshap.algorithms.quadrature.algorithm import QuadratureAlgorithm, QuadratureSettings

__all__ = ["QuadratureAlgorithm", "QuadratureSettings"]
